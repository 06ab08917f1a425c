//! Descriptions of the instructions that stand for several iterations of a sum of products.

use upat_engine::matrix::MatrixUnit;
use upat_engine::{DType, Graph, Id, Math, Number, Op, OwnOp, Result, RuleSet, bail};

/// How many sets of operands a dot product is tried on.
const SAMPLES: u32 = 256;

#[derive(Clone)]
pub enum Instruction {
    /// `op(total, a, b)` adds the products of the elements that the words `a` and `b` hold, of these dtypes. `math`
    /// is the strictest mode that it serves.
    DotProduct { op: &'static OwnOp, operands: [DType; 2], total: DType, math: Math },
    /// A subgroup's product of matrices, and `check` rules that allow each term of a sum which it can take.
    Matrices { unit: &'static MatrixUnit, terms: RuleSet },
    /// `load_matrices` reads the operands of such a product.
    MatrixLoads,
    /// `start_copy` fills a group's memory while its threads go on.
    CopiesAhead,
}

impl Instruction {
    /// An error unless the op's own meaning is that of the description.
    pub fn dot_product(op: &'static OwnOp, operands: [DType; 2]) -> Result<Instruction> {
        let [left, right] = operands;
        if left.bits() != right.bits() || ![8, 16].contains(&left.bits()) || operands.contains(&DType::Bool) {
            bail!("a dot product takes two types of 8 bits or two of 16, not {left} and {right}");
        }
        let total = if left.is_float() { DType::F32 } else { DType::I32 };
        let mut graph = Graph::default();
        for sample in 0..SAMPLES {
            let elements = [0, 1].map(|side| elements(&mut graph, operands[side], 2 * sample + side as u32));
            let before = graph.constant(total, sample as i32 - 100).expect("it is small");
            let [a, b] = elements.each_ref().map(|elements| word(&mut graph, elements));
            let Some(call) = graph.own(op, &[before, a, b]).filter(|call| graph.dtype(*call) == total) else {
                bail!("`{}` must be declared as `(total: {total}, a: u32, b: u32) -> {total}`", op.name());
            };
            let mut wanted = before;
            for (a, b) in elements[0].iter().zip(&elements[1]) {
                let factors = [a, b].map(|factor| graph.cast(*factor, total));
                let product = graph.make(Op::Mul, &factors);
                wanted = graph.make(Op::Add, &[wanted, product]);
            }
            let [found, wanted] = [call, wanted].map(|term| value(&mut graph, term));
            if found != wanted {
                let call = upat_engine::print::excerpt(&graph, call);
                let [found, wanted] =
                    [found, wanted].map(|number| number.map_or("nothing".into(), |own| own.text(total)));
                bail!("`{call}` is {found}, but the dot product of {left} and {right} is {wanted}");
            }
        }
        let math = if total.is_float() { Math::Default } else { Math::Strict };
        Ok(Instruction::DotProduct { op, operands, total, math })
    }

    pub fn rules(&self) -> RuleSet {
        match self {
            Instruction::Matrices { terms, .. } => terms.clone(),
            _ => RuleSet::default(),
        }
    }
}

/// The elements of one word. Floats are small whole numbers, whose sums do not round.
fn elements(graph: &mut Graph, dtype: DType, seed: u32) -> Vec<Id> {
    let element = |place: u32| {
        let bits = (4 * seed + place).wrapping_mul(0x9e37_79b9) >> 16;
        let number = if dtype.is_float() { i128::from(bits % 64) - 32 } else { dtype.wrap(bits.into()) };
        graph.constant(dtype, Number::Int(number)).expect("it fits")
    };
    (0..32 / dtype.bits()).map(element).collect()
}

fn word(graph: &mut Graph, elements: &[Id]) -> Id {
    let width = 32 / elements.len();
    let bits = elements.iter().rfold(0, |word, element| word << width | graph.node(*element).arg & ((1 << width) - 1));
    graph.bits(DType::U32.into(), bits)
}

fn value(graph: &mut Graph, term: Id) -> Option<Number> {
    let folded = graph.transform(term, |graph, id, operands| graph.again(id, operands).and_then(|new| graph.fold(new)));
    graph.number(folded)
}
