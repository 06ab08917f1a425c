//! Threefry-2x32 with 20 rounds, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".

use upat_engine::shipped::upat;

upat! {
    fn round_of(words, count) {
        let [low, high] = words;
        let sum = u32(low) + u32(high);
        [sum, rotl(u32(high), u32(count)) ^ sum]
    }

    fn injected(words, keys, number) {
        let [low, high] = words;
        [u32(low) + u32(keys[number % 3]), u32(high) + u32(keys[(number + 1) % 3]) + u32(number)]
    }

    pub lower random_bits {
        threefry_rounds: threefry(counter, key) => {
            let keys = [u32(key), u32(key >> 32), u32(key) ^ u32(key >> 32) ^ 0x1bd1_1bda];
            let mut words = injected([u32(counter), u32(counter >> 32)], keys, 0);
            for I in 0..5 {
                words = {
                    let counts = if I % 2 == 0 { [13, 15, 26, 6] } else { [17, 29, 16, 24] };
                    injected(round_of(round_of(round_of(round_of(words, counts[0]), counts[1]), counts[2]), counts[3]), keys, I + 1)
                };
            }
            let [low, high] = words;
            u64(u32(high)) << 32 | u64(u32(low))
        };
    }
}
