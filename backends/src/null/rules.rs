//! The plain null target's text, which has a spelling for each op at each type.

use upat_engine::shipped::upat;

upat! {
    pub spell plain {
        scalar: type T<1> => "{T:name}";
        constant: C => "{C}";
        conversion: f @ (cast or raw_cast or bitcast)(x): T => "{f:name}({x}, {T})";
        value: f @ elementwise(xs..) => "{f:name}({xs..})";
        other: f @ (load or group_id or local_id or call or parameter)(xs..) => "{f:name}({xs..})";
        declare: declare(name: T, v) => statement "let {name}: {T} = {v};";
        effect: f @ (assign or store or barrier or give or external)(xs..) => statement "{f:name}({xs..});";
        sequence: seq(statements..) => statement "{statements..}";
        block: f @ (when or repeat_while)(c, body) => statement "{f:name}({c}) {{\n    {body}\n}}";
        repeat: repeat(i, start, end, step, body) => statement "repeat({i}, {start}, {end}, {step}) {{\n    {body}\n}}";
        atomic: atomic(old, p, i, new, statements) => statement "atomic({old}, {p}, {i}) {{\n    {statements}\n    {new}\n}}";
        function: function(f, body, params..) => statement "fn {f}({params..}) {{\n    {body}\n}}";
    }
}
