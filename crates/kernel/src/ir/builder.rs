use std::cell::RefCell;
use std::collections::HashMap;

use streamloom_graph::{DType, Dim, Literal};

use super::{Array, ArrayId, Expr, Function, Id, Stmt, Type, Val};

/// Builds a [`Function`]. An expression already computed in an enclosing scope is reused. That goes
/// for loads from buffers too, so a thread must not load an element after storing to it.
pub(crate) struct Builder(RefCell<State>);

#[derive(Default)]
struct State {
    function: Function,
    scopes: Vec<Scope>,
    /// For each array that goes on in the next ones: how many they are in all, and the elements in each.
    pages: HashMap<ArrayId, (usize, u32)>,
    /// Whether constant sizes are arguments too, so that one kernel serves many shapes.
    is_general: bool,
    /// What each argument was made for, if it is not simply any size of its value.
    owners: Vec<Option<*const Dim>>,
    /// The shared arrays that hold nothing between their uses, by type and length.
    passing: HashMap<(Type, u32), ArrayId>,
}

#[derive(Default)]
struct Scope {
    body: Vec<Stmt>,
    computed: HashMap<(Expr, Type), Id>,
    /// The most loop trips that one pass through this scope makes.
    trips: Option<Dim>,
}

/// A variable, which unlike a [`Val`] can change.
#[derive(Clone, Copy)]
pub(crate) struct Var<'b>(Val<'b>);

impl<'b> Var<'b> {
    pub fn get(self) -> Val<'b> {
        self.0.builder.fresh(Expr::Read(self.0.id), self.0.ty())
    }

    pub fn set(self, value: Val<'b>) {
        self.0.builder.push(Stmt::Assign(self.0.id, value.id));
    }
}

impl Builder {
    pub fn new(buffers: impl IntoIterator<Item = DType>) -> Self {
        let buffer = |dtype: DType| Array {
            packed: (dtype.size() < 4).then_some(dtype),
            ..array(dtype.into(), None)
        };
        let arrays = buffers.into_iter().map(buffer).collect();
        let function = Function { arrays, ..Function::default() };
        Self(RefCell::new(State { function, scopes: vec![Scope::default()], ..State::default() }))
    }

    /// The function, and the most loop trips that one thread makes.
    pub fn finish(&self, threads: u32) -> (Function, Dim) {
        let State { function, mut scopes, .. } = self.0.take();
        let Scope { body, trips, .. } = scopes.swap_remove(0);
        let function = Function { threads, body, ..function };
        debug_assert_eq!(super::check::check(&function), Ok(()));
        (function, trips.unwrap_or(Dim::ZERO))
    }

    pub fn literal(&self, value: Literal, ty: Type) -> Val<'_> {
        self.leaf(Expr::Literal(value), ty)
    }

    pub fn zero(&self, ty: Type) -> Val<'_> {
        self.literal(if ty.is_float() { Literal::float(0.0) } else { Literal::Int(0) }, ty)
    }

    pub fn float(&self, value: f32) -> Val<'_> {
        self.literal(Literal::float(value.into()), Type::F32)
    }

    pub fn index(&self, value: u32) -> Val<'_> {
        self.literal(Literal::Int(value.into()), Type::U32)
    }

    /// Makes constant sizes arguments from here on.
    pub fn generalize(&self) {
        self.0.borrow_mut().is_general = true;
    }

    pub fn is_general(&self) -> bool {
        self.0.borrow().is_general
    }

    /// A size: compiled in if it is constant, and an argument otherwise.
    pub fn size(&self, dim: &Dim) -> Val<'_> {
        match dim.constant() {
            Some(value) if value == 0 || value == 1 || !self.is_general() => {
                self.index(value as u32)
            }
            _ => self.argument(dim, None),
        }
    }

    /// As [`size`](Self::size), but in a general kernel the code is the same whatever its value.
    pub fn own_size(&self, dim: &Dim) -> Val<'_> {
        if self.is_general() { self.argument(dim, Some(dim)) } else { self.size(dim) }
    }

    /// An operand's offset. Any but 0 is an argument, so that the kernels for the parts of a
    /// concatenation, or for the slices of a tensor, are one kernel.
    pub fn offset(&self, dim: &Dim) -> Val<'_> {
        if *dim == 0 || self.is_general() { self.own_size(dim) } else { self.argument(dim, None) }
    }

    fn argument(&self, dim: &Dim, owner: Option<*const Dim>) -> Val<'_> {
        let position = {
            let State { function: Function { scalars, .. }, owners, .. } =
                &mut *self.0.borrow_mut();
            scalars.iter().zip(&*owners).position(|known| known == (dim, &owner)).unwrap_or_else(
                || {
                    scalars.push(dim.clone());
                    owners.push(owner);
                    scalars.len() - 1
                },
            )
        };
        self.leaf(Expr::Scalar(position), Type::U32)
    }

    pub fn thread(&self) -> Val<'_> {
        self.leaf(Expr::Thread, Type::U32)
    }

    pub fn block(&self, axis: usize) -> Val<'_> {
        self.leaf(Expr::Block(axis), Type::U32)
    }

    pub fn shared(&self, element: Type, len: u32) -> ArrayId {
        let arrays = &mut self.0.borrow_mut().function.arrays;
        arrays.push(array(element, Some(len)));
        ArrayId(arrays.len() - 1)
    }

    /// Shared memory that holds nothing from one use to the next, so that all such calls for a type and a
    /// length get the same. It is never an array that [`shared`](Self::shared) gave.
    pub fn shared_again(&self, element: Type, len: u32) -> ArrayId {
        let earlier = self.0.borrow().passing.get(&(element, len)).copied();
        let array = earlier.unwrap_or_else(|| self.shared(element, len));
        self.0.borrow_mut().passing.insert((element, len), array);
        array
    }

    /// Makes `count` buffers of `len` elements each, from `first` on, load and store as one.
    pub fn page(&self, first: ArrayId, count: usize, len: u64) {
        if count > 1 {
            self.0.borrow_mut().pages.insert(first, (count, len as u32));
        }
    }

    /// Each buffer that may hold an element: the index in that one, and the test that it does.
    fn pages<'b>(
        &'b self,
        first: ArrayId,
        index: Val<'b>,
    ) -> Vec<(ArrayId, Val<'b>, Option<Val<'b>>)> {
        let Some((count, len)) = self.0.borrow().pages.get(&first).copied() else {
            return vec![(first, index, None)];
        };
        let page = |page| {
            let index = index - len.wrapping_mul(page as u32);
            (ArrayId(first.0 + page), index, Some(index.less(len)))
        };
        (0..count).map(page).collect()
    }

    pub fn element(&self, array: ArrayId) -> Type {
        self.0.borrow().function.arrays[array.0].element
    }

    /// Loads 1 element, or 4 from an index that is a multiple of 4. Those are floats, bytes, or on CUDA int32.
    pub fn load<'b>(
        &'b self,
        array: ArrayId,
        index: Val<'b>,
        width: u32,
        when: Option<Val<'b>>,
    ) -> Vec<Val<'b>> {
        let packed = self.0.borrow().function.arrays[array.0].packed;
        if let (4, Some(dtype @ (DType::U8 | DType::I8))) = (width, packed) {
            return self.load_words(array, index, 1, when)[0].split_bytes(dtype).into();
        }
        self.load_paged(array, index, when, |array, index, when| {
            self.load_from(array, index, width, when)
        })
    }

    /// What `load` gives from whichever of an array's pages holds `index`.
    pub(super) fn load_paged<'b>(
        &'b self,
        array: ArrayId,
        index: Val<'b>,
        when: Option<Val<'b>>,
        load: impl Fn(ArrayId, Val<'b>, Option<Val<'b>>) -> Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        let mut lanes: Vec<Val> = Vec::new();
        for (array, index, here) in self.pages(array, index) {
            let mut loaded = load(array, index, Val::both(when, here));
            if let Some(here) = here {
                loaded
                    .iter_mut()
                    .zip(&lanes)
                    .for_each(|(lane, other)| *lane = here.select(*lane, *other));
            }
            lanes = loaded;
        }
        lanes
    }

    fn load_from<'b>(
        &'b self,
        array: ArrayId,
        index: Val<'b>,
        width: u32,
        when: Option<Val<'b>>,
    ) -> Vec<Val<'b>> {
        let shared = self.touch(array, width as usize, false);
        let expr = Expr::Load { array, index: index.id, when: when.map(|when| when.id) };
        let element = self.element(array);
        let ty = if width == 1 { element } else { element.four() };
        let loaded = if shared { self.fresh(expr, ty) } else { self.pure(expr, ty) };
        if width == 1 { vec![loaded] } else { loaded.lanes(element).into() }
    }

    /// Stores 1 element, or 4 such as [`load`](Self::load) takes.
    pub fn store<'b>(&'b self, array: ArrayId, index: Val<'b>, values: &[Val<'b>]) {
        for (array, index, here) in self.pages(array, index) {
            self.touch(array, values.len(), true);
            let values = values.iter().map(|value| value.id).collect();
            self.when(here, || self.push(Stmt::Store { array, index: index.id, values }));
        }
    }

    /// Raises a word of a buffer, as a `U32`.
    pub fn atomic_max(&self, array: ArrayId, index: Val<'_>, value: Val<'_>) {
        self.touch(array, 1, true);
        self.0.borrow_mut().function.arrays[array.0].atomic = true;
        self.push(Stmt::AtomicMax { array, index: index.id, value: value.id });
    }

    pub fn var<'b>(&'b self, initial: Val<'b>) -> Var<'b> {
        let var = self.add(Expr::Named, initial.ty());
        self.push(Stmt::Declare(var.id, initial.id));
        Var(var)
    }

    /// Leaves the innermost loop where `condition` holds.
    pub fn leave_if(&self, condition: Val<'_>) {
        self.when(Some(condition), || self.push(Stmt::Break));
    }

    /// Counts loop trips that a printer's own function may make.
    pub fn spend(&self, trips: u32) {
        self.count(Some(trips.into()));
    }

    pub fn barrier(&self) {
        self.push(Stmt::Barrier);
    }

    /// Runs `body` where `condition` holds, or everywhere if there is none.
    pub fn when(&self, condition: Option<Val<'_>>, body: impl FnOnce()) {
        let Some(condition) = condition else { return body() };
        let scope = self.scoped(body);
        self.count(scope.trips);
        self.push(Stmt::If(condition.id, scope.body));
    }

    /// Runs `body` for `start`, `start + step` and so on, below `end`.
    pub fn repeat<'b>(&'b self, start: Val<'b>, end: &Dim, step: u32, body: impl FnOnce(Val<'b>)) {
        if start.constant() == Some(0)
            && end.constant().is_some_and(|end| (1..=step.into()).contains(&end))
        {
            return body(start);
        }
        let counter = self.add(Expr::Named, Type::U32);
        let scope = self.scoped(|| body(counter));
        // The test that ends a loop counts as a trip too.
        self.count(Some(end.ceil_div(step) * (scope.trips.unwrap_or(Dim::ZERO) + 1) + 1));
        let counter = counter.id;
        let start = start.id;
        let end = self.own_size(end).id;
        self.push(Stmt::Loop { counter, start, end, step, body: scope.body });
    }

    /// Sets the comment that opens the source.
    pub fn summarize(&self, summary: String) {
        self.edit(|function| function.summary = Some(summary));
    }

    pub(super) fn edit<T>(&self, change: impl FnOnce(&mut Function) -> T) -> T {
        change(&mut self.0.borrow_mut().function)
    }

    pub(super) fn expr(&self, id: Id) -> (Expr, Type) {
        self.0.borrow().function.exprs[id].clone()
    }

    pub(super) fn pure(&self, expr: Expr, ty: Type) -> Val<'_> {
        let key = (expr, ty);
        if let Some(id) = self.0.borrow().scopes.iter().find_map(|scope| scope.computed.get(&key)) {
            return Val { builder: self, id: *id };
        }
        let value = self.fresh(key.0.clone(), ty);
        self.innermost(|scope| scope.computed.insert(key, value.id));
        value
    }

    pub(super) fn fresh(&self, expr: Expr, ty: Type) -> Val<'_> {
        let value = self.add(expr, ty);
        self.push(Stmt::Let(value.id));
        value
    }

    /// An expression that is printed in place, and so is valid in every scope.
    fn leaf(&self, expr: Expr, ty: Type) -> Val<'_> {
        let State { function, scopes, .. } = &mut *self.0.borrow_mut();
        let id = *scopes[0].computed.entry((expr, ty)).or_insert_with_key(|key| {
            function.exprs.push(key.clone());
            function.exprs.len() - 1
        });
        Val { builder: self, id }
    }

    fn add(&self, expr: Expr, ty: Type) -> Val<'_> {
        let exprs = &mut self.0.borrow_mut().function.exprs;
        exprs.push((expr, ty));
        Val { builder: self, id: exprs.len() - 1 }
    }

    /// Notes an access, and returns whether the array is shared memory.
    pub(super) fn touch(&self, array: ArrayId, width: usize, write: bool) -> bool {
        let array = &mut self.0.borrow_mut().function.arrays[array.0];
        array.narrow |= width == 1;
        array.wide |= width > 1;
        array.written |= write;
        array.shared.is_some()
    }

    pub(super) fn push(&self, stmt: Stmt) {
        self.innermost(|scope| scope.body.push(stmt));
    }

    fn count(&self, trips: Option<Dim>) {
        if let Some(trips) = trips {
            self.innermost(|scope| {
                scope.trips = Some(scope.trips.take().unwrap_or(Dim::ZERO) + trips)
            });
        }
    }

    fn scoped(&self, body: impl FnOnce()) -> Scope {
        self.0.borrow_mut().scopes.push(Scope::default());
        body();
        self.0.borrow_mut().scopes.pop().expect("the scope pushed above")
    }

    fn innermost<T>(&self, change: impl FnOnce(&mut Scope) -> T) -> T {
        change(self.0.borrow_mut().scopes.last_mut().expect("the outermost scope stays"))
    }
}

fn array(element: Type, shared: Option<u32>) -> Array {
    Array {
        element,
        packed: None,
        shared,
        written: false,
        atomic: false,
        between_blocks: false,
        loads_early: false,
        narrow: false,
        wide: false,
    }
}
