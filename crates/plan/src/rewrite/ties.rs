//! Finds the tied weights that an exporter has written out twice: as an embedding's table, and again,
//! often transposed, for the last product. The second becomes a view of the first.

use std::collections::HashMap;

use streamloom_graph::rewrite::OldGraph;
use streamloom_graph::{DType, Graph, Node, Op, Result};

/// Transposed matrices are compared in squares of this side, which stay in the cache.
const SQUARE: usize = 32;

/// A constant of two axes.
struct Matrix<'g> {
    dtype: DType,
    sizes: [usize; 2],
    bytes: &'g [u8],
}

impl<'g> Matrix<'g> {
    fn of(node: &'g Node) -> Option<Self> {
        let (Op::Constant(bytes), [rows, columns]) = (&node.op, &node.shape[..]) else {
            return None;
        };
        let sizes = [rows.constant()? as usize, columns.constant()? as usize];
        Some(Self { dtype: node.dtype, sizes, bytes })
    }

    /// `other` has this type, and these sizes the other way round.
    fn is_transpose_of(&self, other: &Self) -> bool {
        match self.dtype.size() {
            1 => self.mirrors::<1>(other),
            2 => self.mirrors::<2>(other),
            4 => self.mirrors::<4>(other),
            _ => self.mirrors::<8>(other),
        }
    }

    fn mirrors<const SIZE: usize>(&self, other: &Self) -> bool {
        let [rows, columns] = self.sizes;
        let own = self.bytes.as_chunks::<SIZE>().0;
        let others = other.bytes.as_chunks::<SIZE>().0;
        let square_mirrors = |top: usize, left: usize| {
            (top..rows.min(top + SQUARE)).all(|row| {
                (left..columns.min(left + SQUARE))
                    .all(|column| own[row * columns + column] == others[column * rows + row])
            })
        };
        let starts = |len: usize| (0..len).step_by(SQUARE);
        starts(rows).all(|top| starts(columns).all(|left| square_mirrors(top, left)))
    }
}

/// If `node` picks rows of a constant matrix, that constant.
fn table_of(node: &Node, nodes: &[Node]) -> Option<usize> {
    let Op::Gather { axis: 0, .. } = node.op else { return None };
    let table = node.inputs[0].index();
    Matrix::of(&nodes[table]).filter(|it| !it.bytes.is_empty()).map(|_| table)
}

pub(super) fn tie(graph: Graph) -> Result<Graph> {
    let nodes = graph.nodes();
    // One table for each type and shape, so that no constant is compared more than twice.
    let mut tables = HashMap::new();
    for index in nodes.iter().filter_map(|node| table_of(node, nodes)) {
        if let Some(table) = Matrix::of(&nodes[index]) {
            tables.entry((table.dtype, table.sizes)).or_insert((index, table));
        }
    }
    // For a copy of a table: that table, and the order in which the copy has its axes.
    let original = |index: usize| {
        let copy = Matrix::of(&nodes[index])?;
        let [rows, columns] = copy.sizes;
        if let Some((table, same)) = tables.get(&(copy.dtype, [rows, columns])) {
            // A table stays as it is, or two of them could become views of each other.
            if *table == index {
                return None;
            }
            if same.bytes == copy.bytes {
                return Some((*table, [0, 1]));
            }
        }
        let (table, turned) = tables.get(&(copy.dtype, [columns, rows]))?;
        copy.is_transpose_of(turned).then_some((*table, [1, 0]))
    };
    let copies: HashMap<usize, (usize, [usize; 2])> =
        (0..nodes.len()).filter_map(|index| Some((index, original(index)?))).collect();
    if copies.is_empty() {
        return Ok(graph);
    }
    OldGraph::new(&graph).rewrite(|new, index| {
        let Some((table, order)) = copies.get(&index) else { return Ok(None) };
        let table = new.value(*table);
        new.transpose(table, order).map(Some)
    })
}
