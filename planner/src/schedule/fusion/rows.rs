//! Finds runs of formulas that read each other row by row, so that one kernel can keep those rows in its cache.

use crate::schedule::Scheduler;
use crate::schedule::cpu::plan::Schedule;
use crate::schedule::formula::{estimate, length, parts, volume};
use upat_engine::{Id, Op, Result, Role, Space};

/// With fewer rows, there would be too few tasks.
const FEWEST_ROWS: i64 = 8;
/// A contraction whose other two sizes are both larger gains less from shared rows than it loses by packing again.
const THIN: i64 = 256;
const MOST_FORMULAS: usize = 8;
/// How many bytes of rows a task works on, if no contraction asks for more.
const BLOCK_BYTES: i64 = 16 << 10;

pub struct Group {
    pub defines: Vec<Id>,
    /// How many leading axes they share; 0 for a formula by itself.
    pub shared: usize,
    /// How many rows of the last shared axis a task takes.
    pub block: i64,
    /// The tensors that no other kernel reads.
    pub private: Vec<Id>,
    pub work: i64,
}

/// What sharing its leading axes would mean for one formula.
#[derive(Clone)]
struct Member {
    define: Id,
    /// The most axes that it can share.
    most: usize,
    /// For a contraction, the axis along which its packed operand is reused.
    rows: Option<usize>,
    unroll: Vec<i64>,
    work: i64,
}

impl Scheduler<'_> {
    fn member(&mut self, define: Id) -> Result<Member> {
        let formula = self.flatten(define, 0)?;
        let (graph, own) = (&*self.graph, formula.axes.len());
        let (schedule, reduction) = (Schedule::choose(graph, self.machine, &formula), formula.reduction(graph));
        let most = match (schedule.vector, schedule.rows, reduction) {
            _ if schedule.has_tables(graph, self.machine, &formula) => 0,
            (Some(vector), Some(rows), Some(reduction)) => {
                let is_thin = length(graph, formula.axes[vector]).min(volume(graph, &reduction.axes)) <= THIN;
                if is_thin { vector.min(rows + 1) } else { 0 }
            }
            (Some(vector), _, Some(_)) => vector.min(own),
            _ => own,
        };
        Ok(Member {
            define,
            most: schedule.turned.map_or(most, |turned| turned.min(most)),
            rows: schedule.rows,
            work: formula.work(graph),
            unroll: schedule.unroll,
        })
    }

    /// How many leading axes `next` can share with `members`: it must read them, and only in its own rows.
    fn shared_axes(&self, members: &[Member], next: &Member) -> usize {
        let (graph, axes) = (&*self.graph, self.axes(next.define));
        let (mut shared, mut reads) = (next.most, false);
        for member in members {
            let others = self.axes(member.define);
            shared = shared.min(axes.iter().zip(others).take_while(|(a, b)| self.size(**a) == self.size(*b)).count());
        }
        for id in parts(graph, graph.operands(next.define)[2]) {
            let Some(tensor) = graph.operands(id).first() else { continue };
            if members.iter().any(|member| graph.operands(member.define)[0] == *tensor) {
                let coordinates = if graph.op(id) == Op::At { graph.operands(graph.operands(id)[1]) } else { &[] };
                (shared, reads) = (shared.min(coordinates.iter().zip(&axes).take_while(|(a, b)| a == b).count()), true);
            }
        }
        if reads { shared } else { 0 }
    }

    /// The bytes of one row of the widest formula.
    fn row_bytes(&self, members: &[Member], shared: usize) -> i64 {
        let bytes = |member: &Member| {
            let [tensor, _, value] = self.graph.srcs(member.define);
            let inner =
                self.graph.find(value, Op::Axis).into_iter().filter(|axis| !self.axes(member.define).contains(axis));
            let read = if member.rows.is_some() { 1 } else { volume(self.graph, &inner.collect::<Vec<_>>()) };
            volume(self.graph, &self.axes(member.define)[shared..])
                .saturating_mul(read)
                .saturating_mul(self.graph.dtype(tensor).bytes() as i64)
        };
        members.iter().map(bytes).max().unwrap_or(1)
    }

    pub fn groups(&mut self, defines: &[Id]) -> Result<Vec<Group>> {
        let last_reader = self.last_readers(defines);
        let (firsts, repeats) = crate::repeats::distinct(self.graph, defines);
        let firsts: Vec<Member> = firsts.into_iter().map(|define| self.member(define)).collect::<Result<_>>()?;
        let members: Vec<Member> = defines
            .iter()
            .zip(repeats)
            .map(|(&define, repeat)| Member { define, ..firsts[repeat.of].clone() })
            .collect();
        let (mut groups, mut start) = (Vec::new(), 0);
        while start < members.len() {
            let (mut end, mut shared) = (start + 1, members[start].most);
            let most = self.most_formulas(self.fusion.len() + groups.len()).min(MOST_FORMULAS);
            while let Some(next) = members.get(end).filter(|_| end - start < most) {
                let fewer = shared.min(self.shared_axes(&members[start..end], next));
                let rows = volume(self.graph, &self.axes(next.define)[..fewer]);
                if rows < FEWEST_ROWS || self.row_bytes(&members[start..=end], fewer) > self.machine.cache_bytes as i64
                {
                    break;
                }
                (end, shared) = (end + 1, fewer);
            }
            let run = &members[start..end];
            let tensors = run.iter().map(|member| self.graph.operands(member.define)[0]);
            let is_private = |tensor: &Id| {
                self.graph.variable(*tensor).role == Role::Scratch(Space::Global) && last_reader[tensor] < end
            };
            groups.push(Group {
                defines: run.iter().map(|member| member.define).collect(),
                shared: if run.len() > 1 { shared } else { 0 },
                block: if run.len() > 1 { self.rows_in_block(run, shared) } else { 0 },
                private: tensors.filter(is_private).collect(),
                work: run.iter().fold(0, |work, member| member.work.saturating_add(work)),
            });
            start = end;
        }
        Ok(groups)
    }

    /// A private tensor whose place a formula can take: it reads that last, and each element only to replace it.
    pub fn overwritten(&self, group: &Group, place: usize) -> Option<Id> {
        let (graph, [tensor, coordinates, value]) = (&*self.graph, self.graph.srcs(group.defines[place]));
        let all = parts(graph, value);
        let is_spent = |other: &Id| {
            let mut reads = all.iter().filter(|id| graph.operands(**id).first() == Some(other)).peekable();
            let is_in_place = reads.peek().is_some()
                && reads.all(|id| graph.op(*id) == Op::At && graph.operands(*id)[1] == coordinates);
            is_in_place
                && graph.ty(*other) == graph.ty(tensor)
                && group.defines[place + 1..].iter().all(|later| !graph.reaches(*later, *other))
        };
        let is_map = graph.dtype(tensor).is_float() && all.iter().all(|id| graph.op(*id).combiner().is_none());
        group.private.iter().copied().find(is_spent).filter(|_| is_map)
    }

    fn rows_in_block(&self, members: &[Member], shared: usize) -> i64 {
        let (row, axes) = (self.row_bytes(members, shared), self.axes(members[0].define));
        let rows = estimate(self.graph, self.size(axes[shared - 1]));
        if members.iter().any(|member| member.rows == Some(shared - 1)) {
            // Enough rows to pay for packing, in a multiple of each usual tile.
            return if row * 96 <= self.machine.cache_bytes as i64 / 2 && rows > 192 { 96 } else { 48 };
        }
        let tile = members.iter().map(|member| member.unroll[shared - 1]).max().unwrap_or(1);
        let fair = volume(self.graph, &axes[..shared]) / FEWEST_ROWS;
        (1 << (BLOCK_BYTES / row).min(fair).max(1).ilog2()).max(tile)
    }
}
