//! Checks a function's scopes and types. CUDA C converts between types in silence, so a template's
//! slip would otherwise show only as a wrong number.

use streamloom_graph::BinaryOp;

use super::{CudaExpr, CudaStmt, Expr, Function, Id, Stmt, Type};

/// A value that is used, and the type that it must have, if only one will do.
type Expected = (Id, Option<Type>);

/// Succeeds if every value is used within its scope, and as the type that it has.
pub(super) fn check(function: &Function) -> Result<(), String> {
    let is_leaf = |expr: &Expr| {
        matches!(expr, Expr::Literal(_) | Expr::Scalar(_) | Expr::Thread | Expr::Block(_))
    };
    let visible = function.exprs.iter().map(|(expr, _)| is_leaf(expr)).collect();
    Checker { function, visible }.block(&function.body)
}

struct Checker<'f> {
    function: &'f Function,
    visible: Vec<bool>,
}

fn all(ty: Type, ids: impl IntoIterator<Item = Id>) -> Vec<Expected> {
    ids.into_iter().map(|id| (id, Some(ty))).collect()
}

impl Checker<'_> {
    fn ty(&self, id: Id) -> Type {
        self.function.exprs[id].1
    }

    fn block(&mut self, body: &[Stmt]) -> Result<(), String> {
        let mut declared = Vec::new();
        for stmt in body {
            for (id, wanted) in self.operands(stmt) {
                if !self.visible[id] {
                    return Err(format!("v{id} is used outside its scope"));
                }
                if let Some(wanted) = wanted.filter(|wanted| *wanted != self.ty(id)) {
                    return Err(format!("v{id} is a {:?}, not a {wanted:?}", self.ty(id)));
                }
            }
            match stmt {
                Stmt::Let(id) | Stmt::Declare(id, _) => {
                    self.visible[*id] = true;
                    declared.push(*id);
                }
                Stmt::If(_, body) => self.block(body)?,
                Stmt::Loop { counter, body, .. } => {
                    self.visible[*counter] = true;
                    self.block(body)?;
                    self.visible[*counter] = false;
                }
                _ => {}
            }
        }
        declared.into_iter().for_each(|id| self.visible[id] = false);
        Ok(())
    }

    fn operands(&self, stmt: &Stmt) -> Vec<Expected> {
        match *stmt {
            Stmt::Let(id) => self.operands_of(&self.function.exprs[id].0, self.ty(id)),
            Stmt::Declare(var, value) => all(self.ty(var), [value]),
            Stmt::Assign(var, value) => all(self.ty(var), [var, value]),
            Stmt::Store { array, index, ref values } => {
                let element = self.function.arrays[array.0].element;
                [all(Type::U32, [index]), all(element, values.clone())].concat()
            }
            Stmt::AtomicMax { index, value, .. } => all(Type::U32, [index, value]),
            Stmt::If(condition, _) => all(Type::Bool, [condition]),
            Stmt::Loop { start, end, .. } => all(Type::U32, [start, end]),
            Stmt::Cuda(CudaStmt::StartCopy { offset, index, bytes, .. }) => {
                all(Type::U32, [offset.varying, index.varying, bytes])
            }
            Stmt::Cuda(CudaStmt::StoreWords { offset, ref words }) => {
                all(Type::U32, words.iter().copied().chain([offset.varying]))
            }
            Stmt::Break | Stmt::Barrier | Stmt::Cuda(_) => Vec::new(),
        }
    }

    /// Those of an expression of type `ty`.
    fn operands_of(&self, expr: &Expr, ty: Type) -> Vec<Expected> {
        match *expr {
            Expr::Literal(_) | Expr::Scalar(_) | Expr::Thread | Expr::Block(_) | Expr::Named => {
                Vec::new()
            }
            Expr::Unary(_, a) | Expr::Cast(a) | Expr::Bits(a) | Expr::Lane(a, _) => vec![(a, None)],
            Expr::Read(a) | Expr::RoundToHalf(_, a) => all(ty, [a]),
            Expr::Binary(BinaryOp::ShiftLeft | BinaryOp::ShiftRight, a, by) => {
                vec![(a, Some(ty)), (by, Some(Type::U32))]
            }
            Expr::Binary(_, a, b) => all(self.ty(a), [a, b]),
            Expr::MulAdd(a, b, c) => all(ty, [a, b, c]),
            Expr::Select(condition, a, b) => {
                [all(Type::Bool, [condition]), all(ty, [a, b])].concat()
            }
            Expr::Load { index, when, .. } => {
                [all(Type::U32, [index]), all(Type::Bool, when)].concat()
            }
            Expr::Cuda(ref expr) => match *expr {
                CudaExpr::ShuffleXor(a, _)
                | CudaExpr::QuickExp2(a)
                | CudaExpr::QuickErf(a)
                | CudaExpr::RoundToTf32(a) => all(ty, [a]),
                CudaExpr::MaxNumber(a, b) | CudaExpr::QuickDiv(a, b) => all(Type::F32, [a, b]),
                CudaExpr::Pack(_, ref values) => all(Type::F32, values.clone()),
                CudaExpr::LoadMatrices { offset, .. } | CudaExpr::LoadStaged { offset, .. } => {
                    all(Type::U32, [offset.varying])
                }
                CudaExpr::MaskedFloat { word, .. } | CudaExpr::AsFloat(word) => {
                    all(Type::U32, [word])
                }
                CudaExpr::DotBytes { words, sum, .. } => {
                    [all(Type::U32, words), all(Type::I32, [sum])].concat()
                }
                CudaExpr::MatrixMulAdd { a, b, sums, .. } => {
                    let sum = if ty == Type::I32x4 { Type::I32 } else { Type::F32 };
                    [all(Type::U32, a), all(Type::U32, b), all(sum, sums)].concat()
                }
                CudaExpr::IsLastBlock { index, count, .. } => all(Type::U32, [index, count]),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use streamloom_graph::Literal;

    use super::*;

    /// A function over the values: true, the thread's number, the sum of that and value `addend`, and
    /// the sum as a float.
    fn with(addend: Id, body: Vec<Stmt>) -> Result<(), String> {
        let exprs = vec![
            (Expr::Literal(Literal::Int(1)), Type::Bool),
            (Expr::Thread, Type::U32),
            (Expr::Binary(BinaryOp::Add, 1, addend), Type::U32),
            (Expr::Cast(2), Type::F32),
        ];
        check(&Function { exprs, body, ..Function::default() })
    }

    #[test]
    fn names_a_wrong_type_and_a_value_out_of_scope() {
        assert_eq!(with(1, vec![Stmt::Let(2), Stmt::Let(3)]), Ok(()));
        assert_eq!(with(0, vec![Stmt::Let(2)]).unwrap_err(), "v0 is a Bool, not a U32");
        let escaped = vec![Stmt::If(0, vec![Stmt::Let(2)]), Stmt::Let(3)];
        assert_eq!(with(1, escaped).unwrap_err(), "v2 is used outside its scope");
    }
}
