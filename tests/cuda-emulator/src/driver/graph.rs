//! Graphs, and launching them.

use std::sync::Arc;

use super::handles::{part, split};
use super::overlap::Edge;
use super::queue::Point;
use super::{Driver, Handle, Work};
use crate::status::{Result, Status, valid};
use crate::{client, fault};

/// Each node depends only on earlier ones.
#[derive(Clone, Default)]
pub struct Graph {
    nodes: Vec<Node>,
}

#[derive(Clone)]
struct Node {
    content: Content,
    dependencies: Vec<usize>,
    /// Whether its edges from kernels are programmatic.
    programmatic: bool,
}

#[derive(Clone)]
pub enum Content {
    /// Work, and the context that it runs in if that matters.
    Work(Arc<Work>, Option<Handle>),
    Child(Graph),
}

impl Content {
    pub fn empty() -> Self {
        Self::Work(Arc::new(Work::Empty), None)
    }
}

pub struct Executable {
    pub context: Handle,
    /// It has no child graphs.
    graph: Arc<Graph>,
    /// The graph that it was instantiated from, by whose nodes its own are named.
    original: Handle,
    /// The end of its latest launch, which the next one follows.
    last: Option<Point>,
}

impl Graph {
    pub(super) fn add(&mut self, content: Content, dependencies: Vec<usize>) -> usize {
        let programmatic = matches!(&content, Content::Work(work, _) if work.is_programmatic());
        self.nodes.push(Node { content, dependencies, programmatic });
        self.nodes.len() - 1
    }

    fn is_programmatic(&self, from: usize, to: usize) -> bool {
        self.nodes[to].programmatic
            && matches!(&self.nodes[from].content, Content::Work(work, _) if work.is_kernel())
    }

    fn edges(&self) -> impl Iterator<Item = (usize, usize)> {
        let nodes = self.nodes.iter().enumerate();
        nodes.flat_map(|(to, node)| node.dependencies.iter().map(move |&from| (from, to)))
    }

    /// The nodes that nothing depends on.
    pub(super) fn leaves(&self) -> impl Iterator<Item = usize> {
        let mut followed = vec![false; self.nodes.len()];
        self.edges().for_each(|(from, _)| followed[from] = true);
        (0..followed.len()).filter(move |&node| !followed[node])
    }

    /// Copies this graph's work into `flat`, behind `entry`, and returns the nodes that end it.
    fn splice(&self, flat: &mut Graph, entry: &[usize]) -> Vec<usize> {
        let mut ends: Vec<Vec<usize>> = Vec::new();
        let behind = |nodes: &[usize], ends: &[Vec<usize>]| {
            let mut all: Vec<usize> = nodes.iter().flat_map(|&node| &ends[node]).copied().collect();
            all.sort_unstable();
            all.dedup();
            if nodes.is_empty() { entry.to_vec() } else { all }
        };
        for node in &self.nodes {
            let dependencies = behind(&node.dependencies, &ends);
            ends.push(match &node.content {
                Content::Child(child) => child.splice(flat, &dependencies),
                work => {
                    let copy = flat.add(work.clone(), dependencies);
                    // The edges into a child graph are ordinary ones, whatever it starts with.
                    flat.nodes[copy].programmatic &= !node.dependencies.is_empty();
                    vec![copy]
                }
            });
        }
        behind(&self.leaves().collect::<Vec<_>>(), &ends)
    }

    fn work(&self) -> impl Iterator<Item = (&Arc<Work>, Option<Handle>, &[usize])> {
        self.nodes.iter().filter_map(|node| match &node.content {
            Content::Work(work, context) => Some((work, *context, &node.dependencies[..])),
            Content::Child(_) => None,
        })
    }
}

impl Driver {
    pub fn add_node(
        &mut self,
        handle: Handle,
        dependencies: &[Handle],
        content: Content,
    ) -> Result<Handle> {
        let graph = self.graphs.get(handle)?;
        let mut positions = Vec::new();
        for &dependency in dependencies {
            let (owner, position) = split(dependency).map_err(|_| Status::INVALID_VALUE)?;
            valid(
                owner == handle && position < graph.nodes.len() && !positions.contains(&position),
            )?;
            positions.push(position);
        }
        Ok(part(handle, graph.add(content, positions)))
    }

    pub fn nodes(&mut self, graph: Handle) -> Result<Vec<Handle>> {
        Ok((0..self.graphs.get(graph)?.nodes.len()).map(|node| part(graph, node)).collect())
    }

    /// The starts of the edges, and their ends.
    pub fn edges(&mut self, graph: Handle) -> Result<(Vec<Handle>, Vec<Handle>)> {
        Ok(self
            .graphs
            .get(graph)?
            .edges()
            .map(|(from, to)| (part(graph, from), part(graph, to)))
            .unzip())
    }

    /// Whether each of those edges is programmatic.
    pub fn programmatic_edges(&mut self, graph: Handle) -> Result<Vec<bool>> {
        let graph = self.graphs.get(graph)?;
        Ok(graph.edges().map(|(from, to)| graph.is_programmatic(from, to)).collect())
    }

    /// `CUgraphNodeType`
    pub fn node_type(&mut self, node: Handle) -> Result<u32> {
        let (graph, position) = split(node)?;
        let node = self.graphs.get(graph)?.nodes.get(position).ok_or(Status::INVALID_VALUE)?;
        let Content::Work(work, _) = &node.content else { return Ok(4) };
        Ok(match work.describe().kind {
            client::NodeKind::Kernel => 0,
            client::NodeKind::Memcpy => 1,
            client::NodeKind::Memset => 2,
            client::NodeKind::Host => 3,
            client::NodeKind::Empty => 5,
        })
    }

    pub fn instantiate(&mut self, graph: Handle) -> Result<Handle> {
        let context = self.current()?;
        let mut flat = Graph::default();
        self.graphs.get(graph)?.splice(&mut flat, &[]);
        let nodes = flat.work().map(|(work, ..)| work.describe()).collect();
        let edges = flat.edges().collect();
        let programmatic_edges =
            flat.edges().filter(|&(from, to)| flat.is_programmatic(from, to)).collect();
        self.last_graph = Some(client::Graph { nodes, edges, programmatic_edges });
        let executable = Executable { context, graph: Arc::new(flat), original: graph, last: None };
        Ok(self.executables.insert(executable))
    }

    /// Gives a node other work of the same kind, for later launches. Its edges stay as they are.
    pub fn set_node(
        &mut self,
        executable: Handle,
        node: Handle,
        work: impl FnOnce(&mut Self, &Work) -> Result<(Work, Handle)>,
    ) -> Result {
        let (owner, position) = split(node).map_err(|_| Status::INVALID_VALUE)?;
        valid(self.executables.get(executable)?.original == owner)?;
        if self.graphs.get(owner)?.nodes.iter().any(|it| matches!(it.content, Content::Child(_))) {
            return Err(fault::unsupported("a change to a graph that has child graphs"));
        }
        let graph = &self.executables.get(executable)?.graph;
        let node = graph.nodes.get(position).ok_or(Status::INVALID_VALUE)?;
        let Content::Work(old, home) = node.content.clone() else { unreachable!("it is flat") };
        let (new, context) = work(self, &old)?;
        self.healthy(context)?;
        let is_alike = match (&*old, &new) {
            (Work::Kernel(..), Work::Kernel(..)) => true,
            (Work::Copy { to, from, .. }, Work::Copy { to: new_to, from: new_from, .. }) => {
                to.is_on_host() == new_to.is_on_host() && from.is_on_host() == new_from.is_on_host()
            }
            _ => false,
        };
        valid(is_alike && home == Some(context))?;
        let graph = Arc::make_mut(&mut self.executables.get(executable)?.graph);
        graph.nodes[position].content = Content::Work(Arc::new(new), home);
        Ok(())
    }

    pub fn launch_graph(&mut self, executable: Handle, stream: Handle) -> Result {
        self.refuse_if_capturing(stream)?;
        let Executable { context, ref graph, ref last, .. } = *self.executables.get(executable)?;
        let graph = graph.clone();
        let last = last.clone();
        self.healthy(context)?;
        let start = self.append(stream, Work::Empty, last)?;
        let mut points: Vec<Point> = Vec::new();
        for (work, own_context, dependencies) in graph.work() {
            let earlier = dependencies.iter().map(|&node| Edge {
                from: points[node].clone(),
                programmatic: graph.is_programmatic(node, points.len()),
            });
            let entry = dependencies.is_empty().then(|| Edge::full(start.clone()));
            let after = earlier.chain(entry).collect();
            points.push(self.queue.push(work.clone(), own_context.unwrap_or(context), after));
        }
        let end =
            self.append(stream, Work::Empty, graph.leaves().map(|leaf| points[leaf].clone()))?;
        self.executables.get(executable)?.last = Some(end);
        Ok(())
    }
}
