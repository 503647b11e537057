//! Changes one field of a protobuf message, and keeps the lengths around it right. Nearly every change
//! to the plain bytes stops at the decoder.

use fastrand::Rng;

/// libFuzzer's own mutation: it takes a buffer, the length in use and the most allowed, and gives the new length.
type Mutation = fn(&mut [u8], usize, usize) -> usize;

const EXTREMES: [i64; 10] =
    [255, 65_536, 46_341, (1 << 31) - 1, 1 << 31, -(1 << 31), 1 << 32, 1 << 62, i64::MAX, i64::MIN];
const MAX_DEPTH: usize = 12;

#[derive(Clone)]
enum Value {
    Integer(u64),
    Fixed(Vec<u8>),
    Bytes(Vec<u8>),
    Message(Vec<Field>),
}

/// A key, which is the tag and the wire type, and its value.
type Field = (u64, Value);

/// `bytes` with one change, if they are a message.
pub fn mutate(bytes: &[u8], rng: &mut Rng, plain: Mutation) -> Option<Vec<u8>> {
    let mut message = parse(bytes, 0)?;
    let mut all = Vec::new();
    visit(&mut message, &mut |fields, at| all.push(fields[at].clone()));
    let chosen = rng.choice(0..all.len())?;
    let mut count = 0;
    let key = all[chosen].0;
    let other = rng.choice(all.iter().filter(|it| it.0 == key).collect::<Vec<_>>())?.clone();
    visit(&mut message, &mut |fields, at| {
        count += 1;
        match (count - 1 == chosen).then(|| rng.u8(..8)) {
            None => {}
            Some(0) => _ = fields.remove(at),
            Some(1) => fields.insert(at, other.clone()),
            Some(2) => fields[at] = other.clone(),
            Some(_) => change(&mut fields[at].1, rng, plain),
        }
    });
    Some(encode(&message))
}

fn change(value: &mut Value, rng: &mut Rng, plain: Mutation) {
    let integer = if rng.bool() { rng.i64(-4..28) } else { EXTREMES[rng.usize(..EXTREMES.len())] };
    match value {
        Value::Integer(old) => *old = integer as u64,
        Value::Fixed(bytes) => rng.fill(bytes),
        // These may be the raw elements of an int64 tensor.
        Value::Bytes(bytes) if !bytes.is_empty() && bytes.len() % 8 == 0 && rng.u8(..4) > 0 => {
            let at = rng.usize(..bytes.len() / 8) * 8;
            bytes[at..at + 8].copy_from_slice(&integer.to_le_bytes());
        }
        Value::Bytes(bytes) => {
            let len = bytes.len();
            bytes.resize(len + 16, 0);
            let len = plain(bytes, len, len + 16);
            bytes.truncate(len);
        }
        Value::Message(fields) => {
            fields.push((rng.u64(1..24) << 3, Value::Integer(integer as u64)))
        }
    }
}

/// Calls `each` on every field, inner ones first, so that it may remove the one that it is given.
fn visit(fields: &mut Vec<Field>, each: &mut dyn FnMut(&mut Vec<Field>, usize)) {
    for at in (0..fields.len()).rev() {
        if let Value::Message(inner) = &mut fields[at].1 {
            visit(inner, each);
        }
        each(fields, at);
    }
}

/// There is no schema here, so whatever parses as a message counts as one.
fn parse(mut bytes: &[u8], depth: usize) -> Option<Vec<Field>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let key = read_varint(&mut bytes).filter(|key| (1..32).contains(&(key >> 3)))?;
        let value = match key & 7 {
            0 => Value::Integer(read_varint(&mut bytes)?),
            5 => Value::Fixed(bytes.split_off(..4)?.into()),
            2 => {
                let len = read_varint(&mut bytes)?.try_into().ok()?;
                let inner = bytes.split_off(..len)?;
                let message = (depth < MAX_DEPTH && len > 0).then(|| parse(inner, depth + 1));
                message.flatten().map_or_else(|| Value::Bytes(inner.into()), Value::Message)
            }
            _ => return None,
        };
        fields.push((key, value));
    }
    Some(fields)
}

fn encode(fields: &[Field]) -> Vec<u8> {
    let mut out = Vec::new();
    let delimited = |out: &mut Vec<u8>, bytes: &[u8]| {
        write_varint(out, bytes.len() as u64);
        out.extend(bytes);
    };
    for (key, value) in fields {
        write_varint(&mut out, *key);
        match value {
            Value::Integer(integer) => write_varint(&mut out, *integer),
            Value::Fixed(bytes) => out.extend(bytes),
            Value::Bytes(bytes) => delimited(&mut out, bytes),
            Value::Message(inner) => delimited(&mut out, &encode(inner)),
        }
    }
    out
}

fn read_varint(bytes: &mut &[u8]) -> Option<u64> {
    let last = bytes.iter().take(10).position(|byte| *byte < 0x80)?;
    let digits = bytes.split_off(..=last)?.iter().rev();
    Some(digits.fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

fn write_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}
