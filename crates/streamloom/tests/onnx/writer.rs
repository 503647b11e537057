//! Writes just enough of ONNX's protobuf to make small models. The numbers are its field tags.

pub const FLOAT: i64 = 1;
pub const UINT8: i64 = 2;
pub const INT8: i64 = 3;
pub const UINT16: i64 = 4;
pub const INT16: i64 = 5;
pub const INT32: i64 = 6;
pub const INT64: i64 = 7;
pub const BOOL: i64 = 9;
pub const FLOAT16: i64 = 10;
pub const DOUBLE: i64 = 11;
pub const UINT32: i64 = 12;
pub const UINT64: i64 = 13;
pub const BFLOAT16: i64 = 16;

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

    /// Adds a float attribute to a node.
    pub fn with_float(self, name: &str, value: f32) -> Self {
        self.field(5, float_attribute(name, value))
    }

    /// Adds an attribute that is a list of floats to a node.
    pub fn with_floats(self, name: &str, values: &[f32]) -> Self {
        self.field(5, new().field(1, name).field(7, little_endian(values)).int(20, 6))
    }

    /// Adds a string attribute to a node.
    pub fn with_text(self, name: &str, value: &str) -> Self {
        self.field(5, new().field(1, name).field(4, value).int(20, 3))
    }

    /// Adds an attribute that is a list of strings to a node.
    pub fn with_texts(self, name: &str, values: &[&str]) -> Self {
        self.field(5, new().field(1, name).fields(9, values).int(20, 8))
    }

    /// Adds a tensor attribute to a node.
    pub fn with_tensor(self, name: &str, tensor: Message) -> Self {
        self.field(5, new().field(1, name).field(5, tensor).int(20, 4))
    }

    /// Adds a graph attribute to a node.
    pub fn with_graph(self, name: &str, graph: Message) -> Self {
        self.field(5, new().field(1, name).field(6, graph).int(20, 5))
    }

    /// Puts a node in a domain other than the standard one.
    pub fn in_domain(self, domain: &str) -> Self {
        self.field(7, domain)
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

pub fn float_attribute(name: &str, value: f32) -> Message {
    let mut attribute = new().field(1, name).int(20, 1).varint(2 << 3 | 5);
    attribute.0.extend(value.to_le_bytes());
    attribute
}

/// A node, whose inputs and outputs are separated by spaces. One that is left out is written `-`.
pub fn node(operator: &str, inputs: &str, outputs: &str) -> Message {
    let name = |name| if name == "-" { "" } else { name };
    let inputs = inputs.split_whitespace().map(name);
    let outputs = outputs.split(' ').map(name);
    new().fields(1, inputs).fields(2, outputs).field(4, operator)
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

/// A graph, whose outputs are separated by spaces.
pub fn graph(
    inputs: &[Message],
    initializers: &[Message],
    nodes: &[Message],
    outputs: &str,
) -> Message {
    let outputs = outputs.split_whitespace().map(|name| new().field(1, name));
    new().fields(1, nodes).fields(5, initializers).fields(11, inputs).fields(12, outputs)
}

pub fn model_of(opset: i64, graph: Message) -> Message {
    new().int(1, 8).field(7, graph).field(8, new().int(2, opset))
}

/// A model, whose outputs are separated by spaces.
pub fn model(
    opset: i64,
    inputs: &[Message],
    initializers: &[Message],
    nodes: &[Message],
    outputs: &str,
) -> Vec<u8> {
    model_of(opset, graph(inputs, initializers, nodes, outputs)).0
}
