//! Writes just enough of ONNX's protobuf to make small models. The numbers are its field tags.

pub const FLOAT: i64 = 1;
pub const INT64: i64 = 7;

/// An encoded message, to which fields are added.
#[derive(Clone, Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    pub fn int(self, tag: u64, value: i64) -> Self {
        self.varint(tag << 3).varint(value as u64)
    }

    pub fn ints(self, tag: u64, values: &[i64]) -> Self {
        values.iter().fold(self, |message, value| message.int(tag, *value))
    }

    pub fn field(self, tag: u64, bytes: impl AsRef<[u8]>) -> Self {
        let mut message = self.varint(tag << 3 | 2).varint(bytes.as_ref().len() as u64);
        message.0.extend(bytes.as_ref());
        message
    }

    pub fn fields(self, tag: u64, each: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        each.into_iter().fold(self, |message, bytes| message.field(tag, bytes))
    }

    /// Adds an integer attribute to a node.
    pub fn with(self, name: &str, value: i64) -> Self {
        self.field(5, new().field(1, name).int(3, value).int(20, 2))
    }

    /// Adds an attribute that is a list of integers to a node.
    pub fn with_list(self, name: &str, values: &[i64]) -> Self {
        self.field(5, new().field(1, name).ints(8, values).int(20, 7))
    }

    /// Names a node.
    pub fn named(self, name: &str) -> Self {
        self.field(3, name)
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

fn new() -> Message {
    Message::default()
}

/// A node, whose inputs and outputs are separated by spaces.
pub fn node(operator: &str, inputs: &str, outputs: &str) -> Message {
    new().fields(1, inputs.split_whitespace()).fields(2, outputs.split(' ')).field(4, operator)
}

/// An input, whose sizes are numbers or names, separated by spaces.
pub fn input(name: &str, element: i64, shape: &str) -> Message {
    let dims = shape.split_whitespace().map(|size| match size.parse() {
        Ok(size) => new().int(1, size),
        Err(_) => new().field(2, size),
    });
    let tensor = new().int(1, element).field(2, new().fields(1, dims));
    new().field(1, name).field(2, new().field(1, tensor))
}

/// A tensor with no elements yet.
pub fn tensor(name: &str, element: i64, shape: &[i64]) -> Message {
    new().ints(1, shape).int(2, element).field(8, name)
}

pub fn little_endian(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

pub fn floats(name: &str, shape: &[i64], values: &[f32]) -> Message {
    tensor(name, FLOAT, shape).field(9, little_endian(values))
}

pub fn integers(name: &str, values: &[i64]) -> Message {
    tensor(name, INT64, &[values.len() as i64]).ints(7, values)
}

/// A model, whose outputs are separated by spaces.
pub fn model(
    opset: i64,
    inputs: &[Message],
    initializers: &[Message],
    nodes: &[Message],
    outputs: &str,
) -> Vec<u8> {
    let outputs = outputs.split_whitespace().map(|name| new().field(1, name));
    let graph =
        new().fields(1, nodes).fields(5, initializers).fields(11, inputs).fields(12, outputs);
    new().int(1, 8).field(7, graph).field(8, new().int(2, opset)).0
}
