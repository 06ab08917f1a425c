//! Loops, branches and atomics. Each loop tests at its end, so that an iteration has one jump.

use super::integers;
use upat_engine::shipped::upat;
use upat_rules::lower;

upat! {
    fn element(p, i) { lower::place(pointer(p): i64, i, i64(bits(T) / 8), 0) }

    fn word(x) { bitcast(x, unsigned(T)) }

    pub spell spelled {
        loop_that_runs: repeat(i: signed, start, end, step, body) => "
            {declare(i, start)}
            .enter loop
            .p2align 4
            $again:
            {body}
            add +{i}, {step}:mi
            cmp $out, {end}:mi
            .leave
            jl $again" if hi(start) < lo(end) && known(lo(end) == hi(end));
        loop_that_may_run: repeat(i: signed, start, end, step, body) => "
            {declare(i, start)}
            cmp {i}, {end}:mi
            .enter loop
            jge $done
            .p2align 4
            $again:
            {body}
            add +{i}, {step}:mi
            cmp $out, {end}:mi
            .leave
            jl $again
            $done:";
        until: repeat_while(c, body) => "
            test {c}, {c}
            .enter loop
            jz $done
            $again:
            {body}
            test {c}, {c}
            .leave
            jnz $again
            $done:";

        when_less: when(integers::set_less(a: T, b), body) => "cmp {a}, {b}:mi\n .enter branch\n jn{T} $done\n {body}\n .leave\n $done:";
        when_at_most: when(integers::set_at_most(a: T, b), body)
            => "cmp {a}, {b}:mi\n .enter branch\n jn{T}e $done\n {body}\n .leave\n $done:";
        when_equal: when(integers::set_equal(a, b), body) => "cmp %{a}, {b}:mi\n .enter branch\n jne $done\n {body}\n .leave\n $done:";
        when: when(c, body) => "test {c}, {c}\n .enter branch\n jz $done\n {body}\n .leave\n $done:";

        fetch_add: atomic(old: T @ signed or unsigned, p, i: i64, integers::iadd(old, v) or integers::iadd(v, old), seq()) => "
            {declare(old, v)}
            lock xadd {element(p, i)}, +{old}" if !depends(v, old);
        update: atomic(old: T, p, i: i64, new, statements) => "
            {declare(old, zero_like(old))}
            .enter loop
            $again:
            {assign(old, read_at(p, element(p, i), true, old))}
            {statements}
            mov rax, {word(old)}:64
            lock cmpxchg {element(p, i)}, {word(new)}
            .leave
            jne $again";
    }
}
