//! Building, querying and launching graphs.

use std::sync::Arc;

use super::cu_result;
use super::module::KernelParameters;
use super::pointers::{In, Out};
use crate::driver::{Content, Driver, Graph, Guard, Handle, Place, Work};
use crate::fault;
use crate::status::{Result, Status, require, valid};

/// `CUDA_MEMSET_NODE_PARAMS`
#[repr(C)]
struct Memset {
    to: u64,
    pitch: usize,
    value: u32,
    element_size: u32,
    width: usize,
    height: usize,
}

/// `CUDA_MEMCPY3D`
#[repr(C)]
struct Memcpy {
    from: End,
    to: End,
    width: usize,
    height: usize,
    depth: usize,
}

#[repr(C)]
struct End {
    origin: [u64; 3],
    level: usize,
    memory_type: u32,
    host: u64,
    device: u64,
    array: Handle,
    reserved: usize,
    pitch: usize,
    height: usize,
}

impl End {
    fn place(&self, driver: &mut Driver, len: usize) -> Result<Place> {
        valid(self.level == 0 && self.reserved == 0)?;
        match (self.memory_type, self.origin) {
            (1, [x, 0, 0]) => driver.host_place(self.host.wrapping_add(x), len),
            (2, [x, 0, 0]) => driver.device_place(self.device.wrapping_add(x), len),
            (4, [x, 0, 0]) => driver.place(self.device.wrapping_add(x), len),
            (1..=4, _) => {
                Err(fault::unsupported("a copy of an array, or from a row but the first"))
            }
            _ => Err(Status::INVALID_VALUE),
        }
    }
}

impl Memcpy {
    fn work(&self, driver: &mut Driver) -> Result<Work> {
        let len = self.width;
        one_row(&[len, self.height, self.depth])?;
        Ok(Work::Copy { to: self.to.place(driver, len)?, from: self.from.place(driver, len)?, len })
    }
}

fn one_row(extent: &[usize]) -> Result {
    valid(!extent.contains(&0))?;
    match extent[1..].iter().all(|&size| size == 1) {
        true => Ok(()),
        false => Err(fault::unsupported("a copy or memset of several rows")),
    }
}

/// The arguments that every function that adds a node begins with.
struct Addition(Out<Handle>, Handle, In<Handle>, usize);

impl Addition {
    fn content(self, driver: &mut Guard, content: Content) -> Result {
        let Self(node, graph, dependencies, count) = self;
        // SAFETY: there are `count` dependencies.
        let dependencies = unsafe { dependencies.slice(count) }?;
        node.set_with(|| driver.add_node(graph, dependencies, content))
    }

    fn work(self, driver: &mut Guard, work: Work, context: Handle) -> Result {
        driver.healthy(context)?;
        self.content(driver, Content::Work(Arc::new(work), Some(context)))
    }
}

/// Answers a query whose `count` holds the room in the arrays, and takes the number of entries.
fn list(count: &Out<usize>, arrays: &[(&Out<Handle>, &[Handle])]) -> Result {
    let len = arrays[0].1.len();
    if arrays.iter().all(|(array, _)| array.is_null()) {
        return count.set(len);
    }
    // SAFETY: with arrays given, the count is an input.
    let room = unsafe { count.get() }?;
    for (array, values) in arrays {
        // SAFETY: each array has that much room.
        unsafe { array.set_all(values.iter().copied().chain(std::iter::repeat(0)).take(room)) }?;
    }
    count.set(len.min(room))
}

/// `CUgraphEdgeData`: from the programmatic port, to the default one, and of the programmatic type.
const PROGRAMMATIC_EDGE: [u8; 8] = [1, 0, 1, 0, 0, 0, 0, 0];

/// Lists a graph's edges, and says which are programmatic. It refuses to pass those off as ordinary.
fn list_edges(
    driver: &mut Guard,
    graph: Handle,
    [from, to]: [&Out<Handle>; 2],
    count: &Out<usize>,
    wants_data: bool,
) -> Result<Vec<bool>> {
    let (starts, ends) = driver.edges(graph)?;
    let programmatic = driver.programmatic_edges(graph)?;
    require(wants_data || from.is_null() || !programmatic.contains(&true), Status::LOSSY_QUERY)?;
    list(count, &[(from, &starts), (to, &ends)]).map(|()| programmatic)
}

entry_points! {
    cu_result;

    fn cuGraphCreate(driver, graph: Out<Handle>, flags: u32) {
        valid(flags == 0)?;
        graph.set_with(|| Ok(driver.graphs.insert(Graph::default())))
    }

    fn cuGraphDestroy(driver, graph: Handle) {
        driver.graphs.remove(graph).map(drop)
    }

    fn cuGraphAddKernelNode_v2(
        driver, node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize,
        parameters: In<KernelParameters>,
    ) {
        let (work, context) = parameters.get()?.work(driver, false)?;
        Addition(node, graph, after, count).work(driver, work, context)
    }

    fn cuGraphAddMemcpyNode(
        driver, node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize,
        parameters: In<Memcpy>, context: Handle,
    ) {
        let work = parameters.get()?.work(driver)?;
        Addition(node, graph, after, count).work(driver, work, context)
    }

    fn cuGraphAddMemsetNode(
        driver, node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize,
        parameters: In<Memset>, context: Handle,
    ) {
        let Memset { to, value, element_size, width, height, .. } = *parameters.get()?;
        valid(matches!(element_size, 1 | 2 | 4))?;
        one_row(&[width, height])?;
        let work = driver.fill(to, &value.to_le_bytes()[..element_size as usize], width)?;
        Addition(node, graph, after, count).work(driver, work, context)
    }

    fn cuGraphAddEmptyNode(
        driver, node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize,
    ) {
        Addition(node, graph, after, count).content(driver, Content::empty())
    }

    fn cuGraphAddChildGraphNode(
        driver, node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, child: Handle,
    ) {
        valid(child != graph)?;
        let child = Content::Child(driver.graphs.get(child)?.clone());
        Addition(node, graph, after, count).content(driver, child)
    }

    fn cuGraphGetNodes(driver, graph: Handle, nodes: Out<Handle>, count: Out<usize>) {
        list(&count, &[(&nodes, &driver.nodes(graph)?)])
    }

    fn cuGraphGetEdges(
        driver, graph: Handle, from: Out<Handle>, to: Out<Handle>, count: Out<usize>,
    ) {
        list_edges(driver, graph, [&from, &to], &count, false).map(drop)
    }

    fn cuGraphGetEdges_v2(
        driver, graph: Handle, from: Out<Handle>, to: Out<Handle>, data: Out<[u8; 8]>,
        count: Out<usize>,
    ) {
        valid(data.is_null() || !from.is_null())?;
        let programmatic = list_edges(driver, graph, [&from, &to], &count, !data.is_null())?;
        if data.is_null() {
            return Ok(());
        }
        let edges = programmatic.into_iter().map(|it| if it { PROGRAMMATIC_EDGE } else { [0; 8] });
        // SAFETY: `list` has set the count, to no more than the arrays have room for.
        unsafe { data.set_all(edges.take(count.get()?)) }
    }

    fn cuGraphNodeGetType(driver, node: Handle, kind: Out<u32>) {
        kind.set(driver.node_type(node)?)
    }

    fn cuGraphInstantiateWithFlags(driver, executable: Out<Handle>, graph: Handle, flags: u64) {
        // Freeing on launch and node priorities change nothing here. The upload flag belongs to
        // another function, and launch from a device is not offered.
        valid(flags & !(1 | 8) == 0)?;
        executable.set_with(|| driver.instantiate(graph))
    }

    fn cuGraphExecKernelNodeSetParams_v2(
        driver, executable: Handle, node: Handle, parameters: In<KernelParameters>,
    ) {
        let parameters = parameters.get()?;
        driver.set_node(executable, node, |driver, old| parameters.work(driver, old.is_programmatic()))
    }

    fn cuGraphExecMemcpyNodeSetParams(
        driver, executable: Handle, node: Handle, parameters: In<Memcpy>, context: Handle,
    ) {
        let parameters = parameters.get()?;
        driver.set_node(executable, node, |driver, _| Ok((parameters.work(driver)?, context)))
    }

    fn cuGraphUpload(driver, executable: Handle, stream: Handle) {
        let stream = driver.open(stream)?;
        driver.executables.get(executable)?;
        driver.refuse_if_capturing(stream)?;
        driver.submit(stream, Work::Empty)
    }

    fn cuGraphLaunch(driver, executable: Handle, stream: Handle) {
        let stream = driver.open(stream)?;
        driver.launch_graph(executable, stream)
    }

    fn cuGraphExecDestroy(driver, executable: Handle) {
        let context = driver.executables.remove(executable)?.context;
        driver.healthy(context)
    }
}
