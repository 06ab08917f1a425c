//! How a wrapper's commands are spelled in C++, in the terms of the headers in `support`.

use crate::c::scalars;
use upat_engine::DType;
use upat_engine::shipped::upat;

upat! {
    pub lower sizes {
        natural_quotient: floordiv(a: index, C) => raw_div(a, C) if lo(a) >= 0 && C > 0;
        in_words: f @ (/ or % or floordiv or floormod or >>)(a: index, b) => index(f(i64(a), i64(b)));
        size: abs(a: index) => max(a, -a);
    }

    pub spell wrapper extends scalars {
        override truth: type bool<1> => "bool";
        index_type: type index => "int64_t";
        least_index: C: index => "INT64_MIN" if C == min(i64);
        index: C: index => unary "{C}";

        // A size that overflows is the caller's mistake.
        checked: f @ (+ or - or *)(a: index, b) => "checked_{f:name}({a}, {b})" if rust { !graph.facts(f).fits(DType::I64) };
        plus: (a: index) + b => sum "{a} + {b}";
        minus: (a: index) - b => sum "{a} - {b}";
        times: (a: index) * b => product "{a} * {b}";
        opposite: -(a: index) => "checked_sub(0, {a})";
        doubled: (a: index) << n => "checked_mul({a}, (int64_t)1 << ({n:unary} & 63))";
        as_word: i64(a: index) => unary "{a}";
        both: (a: bool) & b => bit_and "{a:unary} & {b:unary}";
        any: (a: bool) | b => bit_or "{a:unary} | {b:unary}";
        either: select(c, a: index, b) => choice "{c} ? (int64_t){a:unary} : {b}";

        demand: demand(condition, message) => statement "demand({condition}, {message});";
        demand_all: demand_all(buffer: T, count, least, most, message)
            => statement "demand_all<{T}>(fetch(call, {buffer}, {count:product} * sizeof({T})), {least}, {most}, {message});";
        accept: accept(buffer: T, given, name, sizes..) => statement "auto {buffer} = call.accept({given}, {name}, type_{T:name}, {{{sizes..}}});";
        produce: produce(buffer: T, given, name, sizes..) => statement "auto {buffer} = call.produce({given}, {name}, type_{T:name}, {{{sizes..}}});";
        reserve: reserve(buffer, bytes, false) => statement "auto {buffer} = call.reserve({bytes});";
        reserve_on_host: reserve(buffer, bytes, true) => statement "auto {buffer} = call.host.reserve({bytes});";
        weights_on_host: weights(buffer, start, _, true) => statement "Host {buffer}{{weights + {start}}};";
        weights: weights(buffer, start, bytes, false) => statement
            "static PerDevice {buffer}_copies;\nauto {buffer} = call.keep({buffer}_copies, Host{{weights + {start}}}, {bytes});";
        copy: copy(to, from, bytes) => statement "call.copy({to}, {from}, {bytes});";
        show: show(buffer, _: T, label, sizes..) => statement "show<{T}>(call, {buffer}, {label}, type_{T:name}, {{{sizes..}}});";
        own: address(own, offset) => "{own}{{{offset}}}";
        tasks: tasks(kernel, count, own, args..) => statement "run_tasks({kernel}, {count}, {own}, {args..});";
    }

    pub spell direct extends wrapper {
        buffer: argument(I, address(buffer, _)) => statement "call.set({I}, {buffer}.address);";
        scalar: argument(I, value: T) => statement "call.set({I}, ({T}){value:unary});";
        launch: dispatch(kernel, x, y, z, wide, high, deep, args..)
            => statement "{args..}\ncall.launch({kernel}, {{{x}, {y}, {z}, {wide}, {high}, {deep}}});";
    }

    pub spell mps extends wrapper {
        tensor: argument(I, address(buffer, _)) => statement "CHECK(aoti_torch_mps_set_arg_tensor(function, {I}, {buffer}.tensor));";
        // The kernel reads the first bytes of the integer, as its own type.
        bits: argument(I, value: T @ float) => statement "CHECK(aoti_torch_mps_set_arg_int(function, {I}, bits_of(({T}){value:unary})));";
        whole: argument(I, value) => statement "CHECK(aoti_torch_mps_set_arg_int(function, {I}, {value}));";

        // Left to choose, the shim makes groups as large as the kernel allows.
        one_group: dispatch(kernel, 1, 1, 1, wide, 1, 1, args..) => statement "
            command_block({kernel}(), [&](AOTIMetalKernelFunctionHandle function) {{
                CHECK(aoti_torch_mps_start_encoding(function));
                {args..}
                CHECK(aoti_torch_mps_dispatch_single(function, {wide}));
            }});";
        one_axis: dispatch(kernel, x, 1, 1, wide, 1, 1, args..) => statement "
            command_block({kernel}(), [&](AOTIMetalKernelFunctionHandle function) {{
                CHECK(aoti_torch_mps_start_encoding(function));
                {args..}
                CHECK(aoti_torch_mps_dispatch_single_with_group_size(function, (uint64_t){x:unary} * {wide}, {wide}));
            }});";
        three_axes: dispatch(kernel, x, y, z, wide, high, deep, args..) => statement "
            command_block({kernel}(), [&](AOTIMetalKernelFunctionHandle function) {{
                CHECK(aoti_torch_mps_start_encoding(function));
                {args..}
                uint64_t group[] = {{{wide}, {high}, {deep}}}, grid[] = {{group[0] * {x:unary}, group[1] * {y:unary}, group[2] * {z:unary}}};
                CHECK(aoti_torch_mps_dispatch_array_with_group_size(function, grid, 3, group, 3));
            }});";
    }
}
