//! The limits that a program must keep to, and that no pattern can state.

use upat_engine::print::excerpt;
use upat_engine::{DType, Graph, Id, Op, Result, Role, Space, bail};

/// Each index must fit 64 bits. Positions in tensors are known to, whatever the bounds of their parts.
pub fn indices_fit(graph: &Graph, root: Id) -> Result<()> {
    let is_position = |id: Id| matches!(graph.op(id), Op::Within | Op::Load | Op::Store);
    let mut roots = vec![root];
    roots.extend(graph.find(root, Op::Store).into_iter().flat_map(|store| &graph.operands(store)[2..]));
    roots.extend(graph.find(root, Op::Load).into_iter().map(|load| graph.operands(load)[2]));
    for id in graph.postorder_within(&roots, |id| !is_position(id)) {
        if graph.dtype(id) == DType::Index && graph.op(id) != Op::Var && !graph.facts(id).fits(DType::I64) {
            let advice =
                "state a range for its parameters, as in `i: index in 0..=1000`, or compute in `i64`, which wraps";
            let message = format!("the index `{}` may not fit 64 bits; {advice}", excerpt(graph, id));
            return Err(graph.blame(id, upat_engine::Error::new(message)));
        }
    }
    Ok(())
}

/// Each launch must stay within what the device has.
pub fn within_limits(graph: &Graph, commands: Id, crate::Target { name, machine, .. }: &crate::Target) -> Result<()> {
    let Some(gpu) = machine.gpu else { return Ok(()) };
    for launch in graph.operands(commands) {
        let mut buffers = graph.find(*launch, Op::Var);
        buffers.retain(|id| !graph.dims(*id).is_empty());
        let in_space =
            |space: Space| buffers.iter().filter(move |id| graph.variable(**id).role == Role::Scratch(space));
        // A target with no vectors gives each element a word. Each array starts at a multiple of 32 bytes.
        let bytes = |id: &Id| {
            let width = graph.dtype(*id).bytes().max(if machine.vector_bytes > 4 { 1 } else { 4 });
            (graph.facts(graph.dims(*id)[0]).hi as usize * width).next_multiple_of(32)
        };
        let (local, global) = (
            in_space(Space::Group).map(bytes).sum::<usize>(),
            buffers.len() - in_space(Space::Group).chain(in_space(Space::Private)).count(),
        );
        if local > gpu.local_bytes {
            bail!("a kernel needs {local} bytes of local memory, and `{name}` has {}", gpu.local_bytes);
        }
        let sizes = graph.operands(*launch).get(1).filter(|_| graph.op(*launch) == Op::Launch);
        if let Some(sizes) = sizes.and_then(|sizes| graph.axes(*sizes))
            && (sizes.iter().product::<usize>() > gpu.group_threads
                || sizes.iter().zip(gpu.group_size).any(|own| *own.0 > own.1))
        {
            bail!(
                "a kernel has groups of {sizes:?}, and `{name}` allows {} threads, and {:?} along its axes",
                gpu.group_threads,
                gpu.group_size
            );
        }
        if global > gpu.buffers {
            bail!("a kernel needs {global} buffers, and `{name}` allows {}", gpu.buffers);
        }
    }
    Ok(())
}
