//! The op table: each op's name, operands, result and laws, stated once.

use crate::DTypes;
use serde::{Deserialize, Serialize};

/// The type of an operand or a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    /// The op's one type variable, which ranges over [`OpInfo::dtypes`].
    T,
    /// A type of its own among [`OpInfo::dtypes`]; as a result, one that is stated, as a cast's is.
    U,
    Bool,
    Index,
    U8,
    F32,
    /// Any integer type.
    Int,
    /// A list or a statement.
    Void,
    Any,
}

/// What an op works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    Leaf,
    /// Pure, and applied to each element and lane.
    Elementwise,
    /// Rearranges the elements of a tensor.
    Movement,
    Reduction,
    /// Depends on the order of the elements along one axis: scans, scatters and sorts.
    Ordered,
    /// Short for other ops on tensors. A rule expands it once the e-graph is done.
    Composite,
    /// A `for` loop over tensors or the launch of a hand-written kernel, and the tensors that it changes.
    Control,
    /// Other pure values: lists, vectors and reads of memory.
    Value,
    /// Has an effect, or holds statements that do.
    Statement,
    /// The form of loops, which lies between formulas and statements, and the terms that change and lower it.
    Loops,
}

/// An operand that says how a tensor op works.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    Size,
    Axis,
    Sizes,
    /// Each axis once, in any order.
    Order,
    /// Some axes, in rising order.
    Axes,
    /// Two sizes for each axis.
    Pairs,
}

impl Argument {
    /// How many lists lie around its numbers.
    pub fn nesting(self) -> usize {
        match self {
            Argument::Size | Argument::Axis => 0,
            Argument::Sizes | Argument::Order | Argument::Axes => 1,
            Argument::Pairs => 2,
        }
    }

    pub fn holds_axes(self) -> bool {
        matches!(self, Argument::Axis | Argument::Order | Argument::Axes)
    }
}

/// A row of the op table.
#[derive(Debug)]
pub struct OpInfo {
    pub name: &'static str,
    pub group: Group,
    pub operands: &'static [Slot],
    /// The type of any further operands.
    pub more: Option<Slot>,
    pub result: Slot,
    pub dtypes: DTypes,
}

macro_rules! ops {
    ($($group:ident { $($(#[$doc:meta])* $op:ident $name:literal $dtypes:ident
        ($($operand:ident),* $(; $more:ident)?) -> $result:ident;)* })*) => {
        /// An operation. `docs/notation.md` gives the meaning of those that programs can write.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Op { $($($(#[$doc])* $op,)*)* }

        impl Op {
            #[doc(hidden)]
            pub const ALL: &[Op] = &[$($(Op::$op,)*)*];
        }

        static TABLE: &[OpInfo] = &[$($(OpInfo {
            name: $name,
            group: Group::$group,
            operands: &[$(Slot::$operand),*],
            more: ops!(@more $($more)?),
            result: Slot::$result,
            dtypes: DTypes::$dtypes,
        },)*)*];
    };
    (@more) => { None };
    (@more $more:ident) => { Some(Slot::$more) };
}

ops! {
    Leaf {
        /// The same literal in each element and lane.
        Const "constant" VALUE () -> U;
        /// A parameter, a buffer, a loop's counter or a local.
        Var "var" ANY () -> U;
        /// Stands for its type, for `spell` rules.
        #[doc(hidden)] Type "type" VALUE () -> U;
    }
    Elementwise {
        Add "add" NUMBER (T, T) -> T;
        Sub "sub" NUMBER (T, T) -> T;
        Mul "mul" NUMBER (T, T) -> T;
        Div "div" NUMBER (T, T) -> T;
        Rem "rem" NUMBER (T, T) -> T;
        Neg "neg" NUMBER (T) -> T;
        Not "not" BITS (T) -> T;
        And "bit_and" BITS (T, T) -> T;
        Or "bit_or" BITS (T, T) -> T;
        Xor "bit_xor" BITS (T, T) -> T;
        Shl "shl" INT (T, T) -> T;
        Shr "shr" INT (T, T) -> T;
        Lt "lt" VALUE (T, T) -> Bool;
        Le "le" VALUE (T, T) -> Bool;
        Eq "eq" VALUE (T, T) -> Bool;
        Ne "ne" VALUE (T, T) -> Bool;
        Max "max" VALUE (T, T) -> T;
        Min "min" VALUE (T, T) -> T;
        Abs "abs" NUMBER (T) -> T;
        Select "select" VALUE (Bool, T, T) -> T;
        FloorDiv "floordiv" INT (T, T) -> T;
        FloorMod "floormod" INT (T, T) -> T;
        /// `rotl(x, n)`: the bits of `x` rotated left. The count is taken modulo the width.
        Rotl "rotl" WORD (T, T) -> T;
        /// How many bits are set.
        Popcount "popcount" WORD (T) -> T;
        /// How many zeros stand above the highest bit that is set; of 0, the width.
        Clz "clz" WORD (T) -> T;
        /// How many zeros stand below the lowest bit that is set; of 0, the width.
        Ctz "ctz" WORD (T) -> T;
        /// The upper half of the exact product.
        MulHigh "mul_high" WORD (T, T) -> T;
        /// `threefry(counter, key)`: Threefry-2x32 with 20 rounds. The low half of each is its first word.
        Threefry "threefry" U64 (T, T) -> T;
        Exp "exp" FLOAT (T) -> T;
        Exp2 "exp2" FLOAT (T) -> T;
        Log "log" FLOAT (T) -> T;
        Log2 "log2" FLOAT (T) -> T;
        Sin "sin" FLOAT (T) -> T;
        Cos "cos" FLOAT (T) -> T;
        Tanh "tanh" FLOAT (T) -> T;
        Erf "erf" FLOAT (T) -> T;
        Log1p "log1p" FLOAT (T) -> T;
        Expm1 "expm1" FLOAT (T) -> T;
        Tan "tan" FLOAT (T) -> T;
        Asin "asin" FLOAT (T) -> T;
        Acos "acos" FLOAT (T) -> T;
        Atan "atan" FLOAT (T) -> T;
        Atan2 "atan2" FLOAT (T, T) -> T;
        Sqrt "sqrt" FLOAT (T) -> T;
        /// `1.0 / sqrt(x)`
        Rsqrt "rsqrt" FLOAT (T) -> T;
        Pow "pow" FLOAT (T, T) -> T;
        Floor "floor" FLOAT (T) -> T;
        Ceil "ceil" FLOAT (T) -> T;
        /// The nearest whole number; of two, the even one.
        Round "round" FLOAT (T) -> T;
        Trunc "trunc" FLOAT (T) -> T;
        Cast "cast" VALUE (U) -> U;
        Bitcast "bitcast" SIZED (U) -> U;
        /// `a * b + c`, rounded once.
        Fma "fma" FLOAT (T, T, T) -> T;
        /// Its operand: a product that has several uses, and so must not be fused into one of them.
        #[doc(hidden)] Rounded "rounded" FLOAT (T) -> T;
        /// `within(x, LO, HI)`: `x`, which the compiler knows to lie in `LO..=HI` wherever its value matters.
        #[doc(hidden)] Within "within" INT (Index, Index, Index) -> Index;
        /// `/`, where the divisor is not 0 and the quotient fits.
        RawDiv "raw_div" INT (T, T) -> T;
        /// `%`, where the divisor is not 0 and the quotient fits.
        RawRem "raw_rem" INT (T, T) -> T;
        /// `<<`, where the count is below the width.
        RawShl "raw_shl" INT (T, T) -> T;
        /// `>>`, where the count is below the width.
        RawShr "raw_shr" INT (T, T) -> T;
        /// A cast of a float whose integer part fits the result.
        RawCast "raw_cast" NUMBER (U) -> U;
        /// `select(b < a, a, b)`
        RawMax "raw_max" FLOAT (T, T) -> T;
        /// `select(a < b, a, b)`
        RawMin "raw_min" FLOAT (T, T) -> T;
        /// `scale(x, n)`: `x * 2^n`, where `n` is a whole number in `-250..=250`; in `f64`, `-2000..=2000`. Or both are NaN.
        #[doc(hidden)] Scale "scale" FLOAT (T, T) -> T;
        /// `far_sin(near, x)`: `sin(x)` where `x` is over 500,000 in size, which is rare, and else `near`.
        #[doc(hidden)] FarSin "far_sin" FLOAT (T, T) -> T;
        /// As `far_sin`, for `cos`.
        #[doc(hidden)] FarCos "far_cos" FLOAT (T, T) -> T;
        /// The bits of the nearest `f8e4m3`.
        #[doc(hidden)] ToE4m3 "to_e4m3" FLOAT (T) -> U8;
        #[doc(hidden)] ToE5m2 "to_e5m2" FLOAT (T) -> U8;
        /// The value of the `f8e4m3` with these bits.
        #[doc(hidden)] FromE4m3 "from_e4m3" VALUE (U8) -> F32;
        #[doc(hidden)] FromE5m2 "from_e5m2" VALUE (U8) -> F32;
        /// An op that another crate declares.
        #[doc(hidden)] Own "own" VALUE (; Any) -> U;
    }
    Movement {
        Reshape "reshape" VALUE (T, Void) -> T;
        Permute "permute" VALUE (T, Void) -> T;
        Expand "expand" VALUE (T, Void) -> T;
        Flip "flip" VALUE (T, Void) -> T;
        Pad "pad" VALUE (T, Void, T) -> T;
        Shrink "shrink" VALUE (T, Void) -> T;
        Unfold "unfold" VALUE (T, Index, Index, Index) -> T;
        /// `concat(a, b, axis)`; longer lists are trees of these.
        Concat "concat" VALUE (T, T, Index) -> T;
        Take "take" VALUE (T, Int, Index) -> T;
        Iota "iota" VALUE (Index) -> Index;
    }
    Reduction {
        ReduceAdd "reduce_add" NUMBER (T, Void) -> T;
        ReduceMul "reduce_mul" NUMBER (T, Void) -> T;
        ReduceMax "reduce_max" VALUE (T, Void) -> T;
        ReduceMin "reduce_min" VALUE (T, Void) -> T;
        /// `place_of_max(term, [axis])`: what `argmax` is in a formula.
        #[doc(hidden)] PlaceOfMax "place_of_max" VALUE (T, Void) -> Index;
        #[doc(hidden)] PlaceOfMin "place_of_min" VALUE (T, Void) -> Index;
    }
    Ordered {
        ScanAdd "scan_add" NUMBER (T, Index) -> T;
        ScanMul "scan_mul" NUMBER (T, Index) -> T;
        ScanMax "scan_max" VALUE (T, Index) -> T;
        ScanMin "scan_min" VALUE (T, Index) -> T;
        Scatter "scatter" VALUE (T, Int, T, Index) -> T;
        ScatterAdd "scatter_add" NUMBER (T, Int, T, Index) -> T;
        ScatterMul "scatter_mul" NUMBER (T, Int, T, Index) -> T;
        ScatterMax "scatter_max" VALUE (T, Int, T, Index) -> T;
        ScatterMin "scatter_min" VALUE (T, Int, T, Index) -> T;
        Sort "sort" VALUE (T, Index) -> T;
        ArgSort "argsort" VALUE (T, Index) -> Index;
        /// `top_values(x, k, axis)`: the first of what `top_k` gives.
        TopValues "top_values" VALUE (T, Index, Index) -> T;
        /// `top_places(x, k, axis)`: the second.
        TopPlaces "top_places" VALUE (T, Index, Index) -> Index;
        /// `sorted_by(items, keys)`: each row of a matrix, in the stable order of its keys.
        #[doc(hidden)] SortedBy "sorted_by" VALUE (T, Int) -> T;
    }
    Control {
        /// `for_loop(counter, start, end, carried..)`
        #[doc(hidden)] ForLoop "for_loop" ANY (Index, Index, Index; Any) -> Void;
        /// `launched(arguments..)`: its word says which of the graph's launches it is.
        #[doc(hidden)] Launched "launched" ANY (; Any) -> Void;
        /// `carried(variable, first, next)`: what the variable is in the first iteration, and in each next one.
        #[doc(hidden)] Carried "carried" VALUE (T, T, T) -> T;
        /// `outcome(variable, control)`: what a loop or a launch leaves in the variable.
        #[doc(hidden)] Outcome "outcome" VALUE (T, Any) -> T;
    }
    Composite {
        MatMul "matmul" NUMBER (T, T) -> T;
        ArgMax "argmax" VALUE (T, Index) -> Index;
        ArgMin "argmin" VALUE (T, Index) -> Index;
        /// An op that another crate declares, with a rule for its shape.
        #[doc(hidden)] OwnTensor "own_tensor" VALUE (; Any) -> U;
    }
    Value {
        List "list" ANY (; Any) -> Void;
        /// `axis(size)`: a coordinate that runs over `0..size`. A result makes one for a reduction as `axis(size, DEPTH)`.
        #[doc(hidden)] Axis "axis" INT (Index; Index) -> Index;
        /// `at(tensor, coordinates, mask)`: one element, or any value where the mask is false.
        #[doc(hidden)] At "at" VALUE (T, Void, Bool) -> T;
        /// `load(buffer, position, mask, fill)`
        Load "load" VALUE (T, Int, Bool, T) -> T;
        /// `after(buffer, version)`: the buffer as the `fence` of that version left it.
        #[doc(hidden)] After "after" VALUE (T, Void) -> T;
        /// `ramp(base, stride)`: lane `i` is `base + i * stride`. A result may state its lanes, as `ramp(a, 1, LANES)`.
        #[doc(hidden)] Ramp "ramp" INT (T, T; Index) -> T;
        /// A scalar in each lane.
        #[doc(hidden)] Splat "splat" VALUE (T) -> T;
        /// One scalar for each lane.
        #[doc(hidden)] Vector "vector" VALUE (; T) -> T;
        /// `lane(vector, number)`
        #[doc(hidden)] Lane "lane" VALUE (T, Int) -> T;
        /// `shuffle(a, b, numbers..)`: those lanes of `a` followed by `b`.
        #[doc(hidden)] Shuffle "shuffle" VALUE (T, T; Int) -> T;
        /// `group_id(AXIS, MOST)`: which of at most so many groups this is, along one axis of a launch.
        GroupId "group_id" INT (T, T) -> T;
        /// `local_id(AXIS, MOST)`: which of a group's threads this is.
        LocalId "local_id" INT (T, T) -> T;
        /// `exchange(x, BITS)`: the `x` of the thread in this subgroup whose number differs in those bits.
        #[doc(hidden)] Exchange "exchange" VALUE (T, Int) -> T;
        /// `matrix_product(a, b, c)`: `a * b + c` on matrices that a subgroup's threads hold in their vectors. Its
        /// word says in which layout.
        #[doc(hidden)] MatrixProduct "matrix_product" NUMBER (U, U, T) -> T;
        /// `load_matrices(buffer, position, COUNT, TURNED)`: 32 threads read matrices of 8 rows of 16 bytes from their
        /// group's memory. Thread `8 * m + r` says where row `r` of matrix `m` starts. From each matrix, or from its
        /// transpose, thread `t` gets word `t % 4` of row `t / 4`.
        #[doc(hidden)] LoadMatrices "load_matrices" VALUE (T, Int, Int, Bool) -> T;
        /// `call(function, arguments..)`
        Call "call" VALUE (T; Any) -> T;
        /// `address(buffer, position)`: the buffer from there on, for a target that computes addresses apart.
        #[doc(hidden)] Address "address" VALUE (T, Int) -> T;
        /// `space(buffer)`: stands for the memory in which it lies, for `spell` rules.
        #[doc(hidden)] Space "space" VALUE (T) -> T;
        /// `pointer(buffer)`: the address of its first element. This and the next five serve targets that select instructions.
        #[doc(hidden)] Pointer "pointer" VALUE (U) -> U;
        /// `read_at(buffer, address, mask, fill)`: a `load` of the elements from an address on. The mask may be a scalar.
        /// They have the type of the fill, which may be `u32` for a buffer of bytes.
        #[doc(hidden)] ReadAt "read_at" VALUE (Any, Int, Bool, T) -> T;
        /// `read_lanes(buffer, positions, mask, fill)`: a `load` that one instruction does, from a position for each lane.
        #[doc(hidden)] ReadLanes "read_lanes" VALUE (T, Int, Bool, T) -> T;
        /// The first half of a vector's lanes.
        #[doc(hidden)] LowHalf "low_half" VALUE (T) -> T;
        #[doc(hidden)] HighHalf "high_half" VALUE (T) -> T;
        /// `joined(low, high)`: the vector that has these halves.
        #[doc(hidden)] Joined "joined" VALUE (T, T) -> T;
        /// `parameter(local)`, in a `function`.
        Parameter "parameter" VALUE (T) -> T;
    }
    Statement {
        /// `define(tensor, coordinates, value)`: gives each element of a stored tensor.
        #[doc(hidden)] Define "define" VALUE (T, Void, T) -> Void;
        /// `each_point([axes], job)`: a kernel that is no formula. Its points write apart, and so can run at once.
        #[doc(hidden)] EachPoint "each_point" ANY (Void, Void) -> Void;
        /// `hand_over(to, from)`: a copy, which is left out if both buffers can be one.
        #[doc(hidden)] HandOver "hand_over" VALUE (T, T) -> Void;
        /// `store(buffer, position, value, mask)`
        Store "store" VALUE (T, Int, T, Bool) -> Void;
        /// `start_copy(to, position, from, position, mask, BYTES)`: an aligned copy to the group's memory, of zeros if
        /// the mask is false. It has landed only after an `await_copies`.
        #[doc(hidden)] StartCopy "start_copy" VALUE (T, Int, T, Int, Bool, Int) -> Void;
        /// Makes a batch of the copies that the thread has started since the last.
        #[doc(hidden)] CommitCopies "commit_copies" ANY () -> Void;
        /// `await_copies(LEFT)`: until all of the thread's batches but the last so many have landed.
        #[doc(hidden)] AwaitCopies "await_copies" ANY (Int) -> Void;
        /// `write_at(buffer, address, value, mask)`: the `store` that goes with `read_at`.
        #[doc(hidden)] WriteAt "write_at" VALUE (T, Int, T, Bool) -> Void;
        /// `write_lanes(buffer, positions, value, mask)`: the one that goes with `read_lanes`.
        #[doc(hidden)] WriteLanes "write_lanes" VALUE (T, Int, T, Bool) -> Void;
        /// `fence(version)`: names the state of memory after the statements before it.
        #[doc(hidden)] Fence "fence" ANY (Void) -> Void;
        Seq "seq" ANY (; Void) -> Void;
        /// `repeat(counter, start, end, step, body, carries..)`
        Loop "repeat" INT (T, T, T, T, Void; Void) -> Void;
        /// `carry(inside, first, next, outside)`: a value that a loop hands from one turn to the next.
        #[doc(hidden)] Carry "carry" VALUE (T, T, T, T) -> Void;
        /// `when(condition, body)`
        If "when" ANY (Bool, Void) -> Void;
        /// `declare(local, value)`
        Declare "declare" VALUE (T, T) -> Void;
        /// `assign(local, value)`
        Assign "assign" VALUE (T, T) -> Void;
        /// `exec(task, tasks, body)`: the command to run a kernel's body once for each task.
        #[doc(hidden)] Exec "exec" INT (T, T, Void) -> Void;
        /// `launch(groups, threads, body)`: the command to run a body on each thread of a grid. Both lists have three sizes.
        #[doc(hidden)] Launch "launch" ANY (Void, Void, Void) -> Void;
        /// `repeat_while(local, body)`: runs the body until it has set the local to false.
        While "repeat_while" ANY (Bool, Void) -> Void;
        /// `barrier(GLOBAL)`: waits for the group. It orders accesses to group memory, and if `GLOBAL` to all memory.
        Barrier "barrier" ANY (Bool) -> Void;
        /// `atomic(old, buffer, position, new, statements)`: in one step reads an element into the local `old`, runs
        /// the statements, and writes `new`.
        Atomic "atomic" VALUE (T, T, Int, T, Void) -> Void;
        /// `require(inside, faults, SITE, indices, sizes)`: reports an access unless it lies inside its array.
        #[doc(hidden)] Require "require" INT (Bool, T, T, Void, Void) -> Void;
        /// `function(name, body, parameters..)`
        Function "function" VALUE (T, Void; Any) -> Void;
        /// `external(name, parameters..)`: a function that a linker supplies.
        #[doc(hidden)] External "external" VALUE (T; Any) -> Void;
        /// `give(value)`: the result of a function, and its last statement.
        Return "give" VALUE (T) -> Void;

        /// `demand(condition, message)`. This and the rest are the host's commands.
        #[doc(hidden)] Demand "demand" ANY (Bool, Any) -> Void;
        /// `demand_all(buffer, count, LEAST, GREATEST, message)`
        #[doc(hidden)] DemandAll "demand_all" INT (T, Index, T, T, Any) -> Void;
        /// `accept(buffer, given, name, sizes..)`: checks what a caller gave for a parameter.
        #[doc(hidden)] Accept "accept" VALUE (T, Any, Any; Index) -> Void;
        /// `produce(buffer, given, name, sizes..)`: as `accept`, for a result.
        #[doc(hidden)] Produce "produce" VALUE (T, Any, Any; Index) -> Void;
        /// `reserve(buffer, bytes, ON_HOST)`: scratch memory.
        #[doc(hidden)] Reserve "reserve" VALUE (T, Index, Bool) -> Void;
        /// `weights(buffer, start, bytes, ON_HOST)`: so many bytes of an export's constants.
        #[doc(hidden)] Weights "weights" VALUE (T, Index, Index, Bool) -> Void;
        /// `show(buffer, LIKE, label, sizes..)`: prints a summary of its elements, which are of the constant's type.
        #[doc(hidden)] Show "show" VALUE (Any, T, Any; Index) -> Void;
        /// `tasks(kernel, count, own_bytes, arguments..)`: runs an `exec` that has been compiled.
        #[doc(hidden)] Tasks "tasks" ANY (Any, Index, Index; Any) -> Void;
        /// `dispatch(kernel, x, y, z, wide, high, deep, arguments..)`: runs a `launch` that has been compiled.
        #[doc(hidden)] Dispatch "dispatch" ANY (Any, Index, Index, Index, Index, Index, Index; Void) -> Void;
        /// `argument(NUMBER, value)`, in a `dispatch`.
        #[doc(hidden)] Argument "argument" VALUE (Index, T) -> Void;
        /// `run(arguments, count, event)`: runs what the event names, on arguments that lie packed at an address.
        #[doc(hidden)] Run "run" INT (T, T, T) -> Void;
        /// `copy(to, from, what)`: `what` is a number of bytes, or an event that has it.
        #[doc(hidden)] Copy "copy" ANY (Any, Any, Any) -> Void;
        /// `wait(signal, value, EXACT)`: until it is at least the value, or exactly that.
        #[doc(hidden)] Wait "wait" INT (T, T, Bool) -> Void;
        /// `signal(signal, value)`
        #[doc(hidden)] Signal "signal" INT (T, T) -> Void;
        /// `timestamp(signal)`
        #[doc(hidden)] Timestamp "timestamp" INT (T) -> Void;
    }
    // The form of loops. `docs/loops.md` gives its meaning.
    Loops {
        /// `kernel(THREADS, [spans], body)`: a task for each block of the spans, or with `THREADS` a group.
        #[doc(hidden)] Kernel "kernel" ANY (Index, Void, Void) -> Void;
        /// `range(i, start, end)`
        #[doc(hidden)] Range "range" ANY (Index, Index, Index) -> Void;
        /// `span(first, stop, start, end, SIZE)`: `first..stop` is each block of `start..end` in turn.
        #[doc(hidden)] Span "span" ANY (Index, Index, Index, Index, Index) -> Void;
        /// `serial(range, body)`
        #[doc(hidden)] Serial "serial" ANY (Void, Void) -> Void;
        /// `blocks(span, tail, body)`, where `tail` is one of the next three.
        #[doc(hidden)] Blocks "blocks" ANY (Void, Void, Void) -> Void;
        /// One loop takes all the blocks.
        #[doc(hidden)] InTurn "in_turn" ANY () -> Void;
        /// `segments(STOPS..)`: a loop for each stretch between two stops.
        #[doc(hidden)] Segments "segments" ANY (; Index) -> Void;
        /// `remainder(SIZE)`: a loop for the full blocks, and one that takes the rest in blocks of this size.
        #[doc(hidden)] Remainder "remainder" ANY (Index) -> Void;
        /// `tile(range, [digits], body)`: all its points at once. The digits of their offsets are of the next three kinds.
        #[doc(hidden)] Tile "tile" ANY (Void, Void, Void) -> Void;
        /// `unrolled(COPIES)`
        #[doc(hidden)] Unrolled "unrolled" ANY (Index) -> Void;
        /// `threaded(COUNT, STRIDE)`: threads whose numbers are `STRIDE` apart.
        #[doc(hidden)] Threaded "threaded" ANY (Index, Index) -> Void;
        /// `vectorised(LANES)`, which is always the last digit.
        #[doc(hidden)] Vectorised "vectorised" ANY (Index) -> Void;
        /// `fold([states], body)`: gives each state its first value, and runs the body, which updates them.
        #[doc(hidden)] Fold "fold" ANY (Void, Void) -> Void;
        /// `state(register, first, other, merged)`: `merged` joins the fold's registers with the `other`s.
        #[doc(hidden)] State "state" VALUE (T, T, T, T) -> Void;
        /// `register(name, [slots], partial)`: a value for each point of some tiles.
        #[doc(hidden)] Register "register" VALUE (T, Void, Index) -> T;
        /// `slot(i)`: which of a thread's points of the tile over `i` this is.
        #[doc(hidden)] Slot "slot" ANY (Index) -> Index;
        /// `partial(k)`: as `slot`, for a total that is kept in parts until they are joined.
        #[doc(hidden)] Partial "partial" ANY (Index) -> Index;
        /// `update(set(register, value)..)`: all change at once.
        #[doc(hidden)] Update "update" ANY (; Void) -> Void;
        #[doc(hidden)] Set "set" VALUE (T, T) -> Void;
        /// `now(update)`: its values are computed here, and not where they are first needed.
        #[doc(hidden)] Now "now" ANY (Void) -> Void;
        /// `packed(x)`: a vector that a register holds whole, on a machine that otherwise computes on its lanes.
        #[doc(hidden)] Packed "packed" VALUE (T) -> T;
        /// `ahead(store)`: it need not be done before the `await_copies` of its batch.
        #[doc(hidden)] Ahead "ahead" ANY (Void) -> Void;
        /// `reset(name, value)`: sets each register of this name.
        #[doc(hidden)] Reset "reset" VALUE (T, T) -> Void;
        /// `join_lanes([states], COPIES, LANES)`: merges the partial totals of a tile.
        #[doc(hidden)] JoinLanes "join_lanes" ANY (Void, Index, Index) -> Void;
        /// `join_threads([[states]..], COUNT, STRIDE, SUBGROUP, [buffers])`: each thread gets the totals of all.
        #[doc(hidden)] JoinThreads "join_threads" ANY (Void, Index, Index, Index, Void) -> Void;
        /// `stage(fill, body)`: `fill` puts values in registers or private memory, for `body`.
        #[doc(hidden)] Stage "stage" ANY (Void, Void) -> Void;
        /// As `stage`, in the memory of a group.
        #[doc(hidden)] GroupStage "group_stage" ANY (Void, Void) -> Void;
        /// `padded(buffer, [axes])`: it has room for whole tiles along these axes, so their tails need no mask.
        #[doc(hidden)] Padded "padded" VALUE (T, Void) -> T;
        /// `implemented(loops, code)`: the code, which uses a machine's instructions, does what the loops mean.
        #[doc(hidden)] Implemented "implemented" ANY (Void, Void) -> Void;
        /// The thread's number in its group.
        #[doc(hidden)] Thread "thread" ANY () -> Index;

        // Terms that rules in `rules/src/loops` take apart at once. Each is described at its rule.
        #[doc(hidden)] RowsFrom "rows_from" VALUE (T, Index, Index) -> T;
        #[doc(hidden)] LoopsOf "loops_of" VALUE (T, T, Void, Any, Void) -> Void;
        #[doc(hidden)] Nested "nested" ANY (Void, Void) -> Void;
        #[doc(hidden)] Merge "merge" ANY (Void, Void, Void) -> Void;
        #[doc(hidden)] InChunks "in_chunks" ANY (Any, Void, Index, Index) -> Void;
        #[doc(hidden)] AfterEarlier "after_earlier" VALUE (T, T, Index) -> T;
        #[doc(hidden)] DigitsOf "digits_of" ANY (Index, Void) -> Void;
        #[doc(hidden)] OnlineTerms "online_terms" ANY (Any, Any, Any, Any, Bool) -> Void;
        #[doc(hidden)] OnlineTotals "online_totals" ANY (Any, Any, Any, Bool) -> Void;
        #[doc(hidden)] InRows "in_rows" ANY (Any, Void) -> Void;
        #[doc(hidden)] InTotals "in_totals" ANY (Any, Void, Index) -> Void;
        #[doc(hidden)] InPanels "in_panels" ANY (Any, Void, Void, Void, Index, Index) -> Void;
        #[doc(hidden)] InRegisters "in_registers" ANY (Any, Void, Void) -> Void;
        #[doc(hidden)] InGroupTile "in_group_tile" ANY (Any, Void, Void, Index, Index, Void) -> Void;
        #[doc(hidden)] ZeroPast "zero_past" VALUE (T, Void, Void) -> T;
        #[doc(hidden)] InFragments "in_fragments" ANY (Any, Void, Void) -> Void;
        #[doc(hidden)] HandedOver "handed_over" ANY (Any, Void, Void, Index) -> Void;
        #[doc(hidden)] Halves "halves" ANY (Void) -> Void;
        #[doc(hidden)] Pipelined "pipelined" ANY (Void, Void, Void, Void, Void) -> Void;
        #[doc(hidden)] InPhase "in_phase" NUMBER (T, Index, Index, Index) -> T;
        #[doc(hidden)] InWords "in_words" NUMBER (T, Index, Any, Any, T) -> T;
        #[doc(hidden)] Word "word" VALUE (Any, Index, Index) -> U;
        #[doc(hidden)] Summand "summand" NUMBER (T, T) -> T;
        #[doc(hidden)] StoredIn "stored_in" VALUE (T, Void, T; Index) -> Void;
        #[doc(hidden)] JobLoops "job_loops" ANY (Void, Void) -> Void;
        #[doc(hidden)] InOrder "in_order" ANY (Void, Void) -> Void;
        #[doc(hidden)] Ranking "ranking" ANY (Index, Bool, Index, Bool, Void) -> Void;
        #[doc(hidden)] Merging "merging" ANY (Void, Void, Void, Index) -> Void;
        #[doc(hidden)] Scanning "scanning" ANY (Any, Any, Any, Void, Any, Bool) -> Void;
        #[doc(hidden)] ScanChunks "scan_chunks" ANY (Any, Void, Index, Index) -> Void;
        #[doc(hidden)] Masked "masked" ANY (T, Bool, Any) -> T;
        #[doc(hidden)] Inside "inside" ANY (Index) -> Bool;
        #[doc(hidden)] Lowered "lowered" ANY (Void, Void) -> Void;
        #[doc(hidden)] Numbered "numbered" ANY (Void, Index, Void, Void) -> Void;
        #[doc(hidden)] Turns "turns" ANY (Void, Index, Index, Index, Bool, Void, Void) -> Void;
        #[doc(hidden)] Copies "copies" ANY (Void, Void, Index, Index, Void, Void) -> Void;

        /// `act(action, loops)`: the loops, or a formula, after one of the actions that follow.
        #[doc(hidden)] Act "act" ANY (Void, Void) -> Void;
        #[doc(hidden)] SplitAxis "split_axis" ANY (Index, Index) -> Void;
        #[doc(hidden)] JoinAxes "join_axes" ANY (Index, Index) -> Void;
        #[doc(hidden)] MergeAxes "merge_axes" ANY (Index, Index) -> Void;
        #[doc(hidden)] ResizeAxis "resize_axis" ANY (Index, Index) -> Void;
        #[doc(hidden)] Split "split" ANY (Index, Index, Index, Index, Void) -> Void;
        #[doc(hidden)] Iterate "iterate" ANY (Index, Void) -> Void;
        #[doc(hidden)] Spread "spread" ANY (Index, Void) -> Void;
        #[doc(hidden)] Flatten "flatten" ANY (Index, Index, Index) -> Void;
        #[doc(hidden)] Extend "extend" ANY (Index, Index) -> Void;
        #[doc(hidden)] Subtotals "subtotals" ANY () -> Void;
        #[doc(hidden)] AcrossLanes "across_lanes" ANY (Index, Index, Index) -> Void;
        #[doc(hidden)] AcrossThreads "across_threads" ANY (Index, Void, Index, Index, Index, Void) -> Void;
        #[doc(hidden)] ScanLanes "scan_lanes" ANY (Index, Any) -> Void;
        #[doc(hidden)] OnOneThread "on_one_thread" ANY (Void) -> Void;
        #[doc(hidden)] Keep "keep" ANY (Index, Void, Void) -> Void;
        #[doc(hidden)] KeepInGroup "keep_in_group" ANY (Index, Void, Void) -> Void;
        #[doc(hidden)] KeepInside "keep_inside" ANY (Index, Void, Void) -> Void;
        #[doc(hidden)] Prefetch "prefetch" ANY (Index) -> Void;
        #[doc(hidden)] CopyAhead "copy_ahead" ANY (Index, Index) -> Void;
        #[doc(hidden)] InBands "in_bands" ANY (Index) -> Void;
        #[doc(hidden)] PairColumns "pair_columns" ANY (Index, Void, Index, Index) -> Void;
        #[doc(hidden)] TransposeLoads "transpose_loads" ANY (Index, Void) -> Void;
        #[doc(hidden)] UseMatrices "use_matrices" ANY (Index, Any, Void, Void, Void) -> Void;
        #[doc(hidden)] Running "running" VALUE (T, T, T, Void) -> Void;
        #[doc(hidden)] Rescaled "rescaled" ANY (Any, Void) -> Void;
    }
}

/// The infix operators, with their precedence: higher binds tighter.
const INFIX: [(&str, Op, u8); 14] = [
    ("<", Op::Lt, 3),
    ("<=", Op::Le, 3),
    ("==", Op::Eq, 3),
    ("!=", Op::Ne, 3),
    ("|", Op::Or, 4),
    ("^", Op::Xor, 5),
    ("&", Op::And, 6),
    ("<<", Op::Shl, 7),
    (">>", Op::Shr, 7),
    ("+", Op::Add, 8),
    ("-", Op::Sub, 8),
    ("*", Op::Mul, 9),
    ("/", Op::Div, 9),
    ("%", Op::Rem, 9),
];

#[doc(hidden)]
impl Op {
    pub const COMPARISON: u8 = 3;
    pub const PREFIX: u8 = 10;

    #[inline]
    pub fn info(self) -> &'static OpInfo {
        &TABLE[self as usize]
    }

    pub fn name(self) -> &'static str {
        self.info().name
    }

    #[inline]
    pub fn group(self) -> Group {
        self.info().group
    }

    #[inline]
    pub fn is_elementwise(self) -> bool {
        self.group() == Group::Elementwise
    }

    pub fn named(name: &str) -> Option<Op> {
        Self::ALL.iter().copied().find(|op| op.name() == name)
    }

    /// Whether a helper or an own op in `upat!` may take its name. That holds for each op that release 0.1 lacked.
    pub fn can_be_hidden(self) -> bool {
        use Op::*;
        matches!(self, Log1p | Expm1 | Tan | Asin | Acos | Atan | Atan2 | Rsqrt | Ceil | Round | Weights)
            || matches!(self, Rotl | Popcount | Clz | Ctz | MulHigh | PlaceOfMax | PlaceOfMin)
            || matches!(self, Threefry | ToE4m3 | ToE5m2 | FromE4m3 | FromE5m2 | EachPoint | HandOver)
            || matches!(self, Pointer | ReadAt | ReadLanes | LowHalf | HighHalf | Joined | WriteAt | WriteLanes)
            || matches!(self.group(), Group::Ordered | Group::Control | Group::Composite | Group::Loops)
    }

    /// Whether it works on whole tensors, and not on each element by itself.
    #[inline]
    pub fn is_on_tensors(self) -> bool {
        matches!(self.group(), Group::Movement | Group::Reduction | Group::Ordered | Group::Composite)
    }

    /// Whether another crate declares it.
    #[inline]
    pub fn is_own(self) -> bool {
        matches!(self, Op::Own | Op::OwnTensor)
    }

    /// What the operand at `place` is, if it is no data but says how a tensor op works.
    pub fn argument(self, place: usize) -> Option<Argument> {
        Some(match (self, place) {
            (Op::Iota, 0) | (Op::Unfold, 2 | 3) => Argument::Size,
            (Op::Unfold | Op::ArgMax | Op::ArgMin, 1) | (Op::Concat | Op::Take, 2) => Argument::Axis,
            (Op::TopValues | Op::TopPlaces, 1) => Argument::Size,
            (Op::TopValues | Op::TopPlaces, 2) | (Op::Sort | Op::ArgSort, 1) => Argument::Axis,
            (_, 1) if self.is_scan() => Argument::Axis,
            (_, 3) if self.is_scatter() => Argument::Axis,
            (Op::Reshape | Op::Expand, 1) => Argument::Sizes,
            (Op::Permute, 1) => Argument::Order,
            (Op::Flip | Op::ReduceAdd | Op::ReduceMul | Op::ReduceMax | Op::ReduceMin, 1) => Argument::Axes,
            (Op::Pad | Op::Shrink, 1) => Argument::Pairs,
            _ => return None,
        })
    }

    /// Whether the first two operands may change places.
    #[inline]
    pub fn commutes(self) -> bool {
        use Op::*;
        matches!(self, Add | Mul | MulHigh | And | Or | Xor | Eq | Ne | Max | Min | Fma)
    }

    /// The op that an infix symbol stands for, its precedence, and whether the operands change places, as for `>`.
    pub fn from_symbol(symbol: &str) -> Option<(Op, u8, bool)> {
        match symbol {
            ">" => Some((Op::Lt, Self::COMPARISON, true)),
            ">=" => Some((Op::Le, Self::COMPARISON, true)),
            _ => INFIX.iter().find(|row| row.0 == symbol).map(|row| (row.1, row.2, false)),
        }
    }

    /// The infix or prefix symbol, and its precedence.
    pub fn symbol(self) -> Option<(&'static str, u8)> {
        match self {
            Op::Neg => Some(("-", Self::PREFIX)),
            Op::Not => Some(("!", Self::PREFIX)),
            _ => INFIX.iter().find(|row| row.1 == self).map(|row| (row.0, row.2)),
        }
    }

    /// How messages name the op: by its symbol, if it has one.
    pub fn label(self) -> &'static str {
        self.symbol().map_or(self.name(), |symbol| symbol.0)
    }

    /// Whether it gives where the greatest or the least element is.
    pub fn gives_place(self) -> bool {
        matches!(self, Op::ArgMax | Op::ArgMin | Op::PlaceOfMax | Op::PlaceOfMin)
    }

    pub fn is_scan(self) -> bool {
        (Op::ScanAdd..=Op::ScanMin).contains(&self)
    }

    pub fn is_scatter(self) -> bool {
        (Op::Scatter..=Op::ScatterMin).contains(&self)
    }

    /// The elementwise op with which a scan or a scatter joins an element to what it has.
    pub fn joiner(self) -> Option<Op> {
        match self {
            Op::ScanAdd | Op::ScatterAdd => Some(Op::Add),
            Op::ScanMul | Op::ScatterMul => Some(Op::Mul),
            Op::ScanMax | Op::ScatterMax => Some(Op::Max),
            Op::ScanMin | Op::ScatterMin => Some(Op::Min),
            _ => None,
        }
    }

    /// The elementwise op with which a reduction combines two values.
    pub fn combiner(self) -> Option<Op> {
        match self {
            Op::ReduceAdd => Some(Op::Add),
            Op::ReduceMul => Some(Op::Mul),
            Op::ReduceMax | Op::PlaceOfMax => Some(Op::Max),
            Op::ReduceMin | Op::PlaceOfMin => Some(Op::Min),
            _ => None,
        }
    }
}

impl OpInfo {
    /// The type of the operand at `place`.
    #[inline]
    pub fn operand(&self, place: usize) -> Option<Slot> {
        self.operands.get(place).copied().or(self.more)
    }

    /// The dtypes that `slot` admits in this op.
    #[inline]
    pub fn admits(&self, slot: Slot) -> DTypes {
        match slot {
            Slot::T | Slot::U => self.dtypes,
            Slot::Bool => DTypes::BOOL,
            Slot::Index => crate::DType::Index.into(),
            Slot::U8 => crate::DType::U8.into(),
            Slot::F32 => crate::DType::F32.into(),
            Slot::Int => DTypes::INT,
            Slot::Void => crate::DType::Void.into(),
            Slot::Any => DTypes::ANY,
        }
    }
}
