//! Loaded code, whose launches go to a stream one by one, or as one CUDA graph.
//!
//! A graph is a chain with a node for each launch of a call. A later call with the same sizes replays it, after
//! changing the nodes whose buffers or scalars differ. Such a change does not reach replays that were started before.

use super::context::{Owned, Stream};
use super::driver::{self, KernelNode, Object, call};
use crate::gpu::{Dispatch, Handle, Kernel, Source, lock, pack};
use std::ffi::{CString, c_void};
use std::ops::RangeInclusive;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};
use upat_engine::Result;

const MOST_GRAPHS: usize = 8;
/// A single launch gains nothing. A long loop keeps the card busy anyway, and its graph would take much memory.
const GRAPH_LAUNCHES: RangeInclusive<usize> = 2..=4096;

#[derive(Clone, Copy, PartialEq)]
struct Function {
    handle: Object,
    shared_bytes: u32,
}

#[derive(PartialEq)]
struct Launch {
    function: Function,
    groups: [u32; 3],
    threads: [u32; 3],
    /// The width and the bits of each.
    args: Vec<(usize, u64)>,
}

struct Graph {
    executable: Owned,
    /// It owns the nodes, by which those of the executable are named.
    _template: Owned,
    nodes: Vec<Object>,
    /// What each node of the executable holds.
    launches: Vec<Launch>,
}

pub struct Module {
    /// The device's own.
    stream: Arc<Stream>,
    functions: Vec<Function>,
    /// The one that ran last is the last. The driver lets only one thread at a time use a graph.
    graphs: Mutex<Vec<Graph>>,
    _code: Owned,
}

impl Launch {
    /// Gives `work` the launch as the driver takes it. The driver copies the arguments.
    fn as_node(&self, work: impl FnOnce(&KernelNode) -> Result<()>) -> Result<()> {
        let (mut bytes, places) = pack(self.args.iter().copied());
        let start = bytes.as_mut_ptr();
        let mut args: Vec<*mut c_void> = places.iter().map(|place| start.wrapping_add(place.start).cast()).collect();
        work(&KernelNode {
            function: self.function.handle,
            groups: self.groups,
            threads: self.threads,
            shared_bytes: self.function.shared_bytes,
            args: args.as_mut_ptr(),
            extra: null_mut(),
            kernel: 0,
            context: 0,
        })
    }

    fn start(&self, stream: &Stream) -> Result<()> {
        self.as_node(
            |&KernelNode { function, groups: [x, y, z], threads: [wide, high, deep], shared_bytes, args, .. }| {
                call!(cuLaunchKernel(
                    function,
                    x,
                    y,
                    z,
                    wide,
                    high,
                    deep,
                    shared_bytes,
                    stream.handle(),
                    args,
                    null_mut()
                ))
            },
        )
    }
}

impl Graph {
    fn new(stream: &Stream, launches: Vec<Launch>) -> Result<Graph> {
        let context = stream.context();
        let template = context.own(|graph| call!(cuGraphCreate(graph, 0)), |graph| call!(cuGraphDestroy(graph)))?;
        let mut nodes: Vec<Object> = Vec::new();
        for launch in &launches {
            let mut node = 0;
            let before = nodes.last().map_or(std::ptr::null(), std::ptr::from_ref);
            let count = nodes.len().min(1);
            launch.as_node(|own| call!(cuGraphAddKernelNode_v2(&mut node, template.handle, before, count, own)))?;
            nodes.push(node);
        }
        let instantiate = |executable| call!(cuGraphInstantiateWithFlags(executable, template.handle, 0));
        // The driver frees one that is running when it is done.
        let executable = context.own(instantiate, |executable| call!(cuGraphExecDestroy(executable)))?;
        Ok(Graph { executable, _template: template, nodes, launches })
    }

    fn matches(&self, launches: &[Launch], is_like: impl Fn(&Launch, &Launch) -> bool) -> bool {
        self.launches.len() == launches.len() && self.launches.iter().zip(launches).all(|(own, new)| is_like(own, new))
    }

    /// The launches have the graph's functions. After an error its nodes are unknown, so it is dropped.
    fn changed_to(self, launches: Vec<Launch>) -> Result<Graph> {
        for ((node, old), new) in self.nodes.iter().zip(&self.launches).zip(&launches) {
            if old != new {
                new.as_node(|own| call!(cuGraphExecKernelNodeSetParams_v2(self.executable.handle, *node, own)))?;
            }
        }
        Ok(Graph { launches, ..self })
    }
}

/// Takes from the cache a graph that can be changed to these launches, or else makes room for a new one.
fn take_graph(graphs: &mut Vec<Graph>, launches: &[Launch]) -> Option<Graph> {
    let same_function = |one: &Launch, other: &Launch| one.function == other.function;
    let same_sizes = |one: &Launch, other: &Launch| {
        same_function(one, other) && one.groups == other.groups && one.threads == other.threads
    };
    if let Some(place) = graphs.iter().rposition(|graph| graph.matches(launches, same_sizes)) {
        return Some(graphs.remove(place));
    }
    if graphs.len() < MOST_GRAPHS {
        return None;
    }
    // Where sizes change with each call, as in decoding, changing a graph costs far less than building one.
    let place = graphs.iter().position(|graph| graph.matches(launches, same_function));
    let oldest = graphs.remove(place.unwrap_or(0));
    place.map(|_| oldest)
}

impl Module {
    /// `code` is the loaded form of `source`.
    pub fn new(stream: &Arc<Stream>, code: Owned, source: &Source) -> Result<Module> {
        let find = |kernel: &Kernel| {
            let mut handle = 0;
            let name = CString::new(kernel.name.clone()).unwrap_or_default();
            let shared_bytes = u32::try_from(kernel.shared_bytes).unwrap_or(u32::MAX);
            call!(cuModuleGetFunction(&mut handle, code.handle, name.as_ptr()))?;
            // Unless it asks, a kernel gets 48 KB less its static shared memory, which is not known here.
            if shared_bytes > 0 {
                call!(cuFuncSetAttribute(handle, driver::MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes))?;
            }
            Ok(Function { handle, shared_bytes })
        };
        let functions = stream.context().with(|| source.kernels.iter().map(find).collect())?;
        Ok(Module { stream: stream.clone(), functions, graphs: Mutex::default(), _code: code })
    }

    pub fn submit(&self, stream: &Stream, dispatches: &[Dispatch], address: fn(&Handle) -> Object) -> Result<()> {
        let launches = dispatches.iter().map(|dispatch| Launch {
            function: self.functions[dispatch.kernel],
            groups: dispatch.groups.map(|count| count as u32),
            threads: dispatch.threads.map(|count| count as u32),
            args: dispatch.args.iter().map(|arg| arg.packed(|memory| address(memory) as u64)).collect(),
        });
        stream.context().with(|| match GRAPH_LAUNCHES.contains(&dispatches.len()) {
            true => self.replay(stream, launches.collect()),
            false => launches.into_iter().try_for_each(|launch| launch.start(stream)),
        })
    }

    fn replay(&self, stream: &Stream, launches: Vec<Launch>) -> Result<()> {
        let mut graphs = lock(&self.graphs);
        let graph = match take_graph(&mut graphs, &launches) {
            Some(graph) => graph.changed_to(launches)?,
            None => Graph::new(stream, launches)?,
        };
        call!(cuGraphLaunch(graph.executable.handle, stream.handle()))?;
        graphs.push(graph);
        Ok(())
    }
}

impl Drop for Module {
    /// Its kernels may still be running on the device's own stream. A queue holds the modules that it runs.
    fn drop(&mut self) {
        _ = self.stream.wait();
    }
}
