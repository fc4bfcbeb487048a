//! Makes inputs from samples, and runs a check on each.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

const INPUTS_PER_SEED: usize = 50;

/// Words that sit at the edge of some syntax or encoding.
const ODD_WORDS: &str = "\0|\r|\n|\r\n|\t| |\"|'|\\|\\u0000|\\ud800|%|%00|%2e|%2F|%25|{|}|[|]|,|;|=|.|..|/|:|-|+|*|&|#|\
                         null|true|ß|İ|ſ|Σ|\u{a0}|\u{301}|\u{200b}|\u{feff}|\u{2028}|１|😀";
const ODD_NUMBERS: &str = "0 1 -1 00 0.0 0.5 1e3 31 32 255 256 65536 4294967295 4294967296 9007199254740993 \
                           9223372036854775807 18446744073709551615 18446744073709551616";

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("PEGEL_SEEDS") else { return 0..6 };
    let (first, end) = text.split_once("..").expect("PEGEL_SEEDS is a range such as 0..5000");
    first.parse().unwrap()..end.parse().unwrap()
}

/// `check` tells whether the input got far enough for its properties to apply, as some share of them must.
pub fn bytes(samples: &[impl AsRef<[u8]>], mut check: impl FnMut(&[u8], &mut Rng) -> bool) {
    let samples: Vec<_> = samples.iter().map(|sample| words(sample.as_ref())).collect();
    let (mut tried, mut accepted) = (0, 0);
    for seed in seeds() {
        let mut random = Rng::with_seed(seed);
        for _ in 0..INPUTS_PER_SEED {
            let input = mutated(&samples, &mut random);
            let outcome = catch_unwind(AssertUnwindSafe(|| check(&input, &mut random)));
            assert!(outcome.is_ok(), "PEGEL_SEEDS={seed}..{} fails on: {}", seed + 1, input.escape_ascii());
            accepted += usize::from(matches!(outcome, Ok(true)));
            tried += 1;
        }
    }
    assert!(tried < 250 || accepted > tried / 25, "only {accepted} of {tried} inputs were accepted");
}

pub fn text(samples: &[impl AsRef<[u8]>], mut check: impl FnMut(&str, &mut Rng) -> bool) {
    bytes(samples, |input, random| check(&String::from_utf8_lossy(input), random));
}

pub fn pick<T: Copy>(choices: &[T], random: &mut Rng) -> T {
    choices[random.usize(..choices.len())]
}

/// Runs of letters, runs of digits, and single other bytes.
fn words(sample: &[u8]) -> Vec<&[u8]> {
    let is_letter = |byte: &u8| byte.is_ascii_alphabetic() || *byte == b'_' || !byte.is_ascii();
    sample
        .chunk_by(|a, b| (is_letter(a) && is_letter(b)) || (a.is_ascii_digit() && b.is_ascii_digit()))
        .collect()
}

fn some_of(words: &[impl Sized], random: &mut Rng) -> Range<usize> {
    let start = random.usize(..=words.len());
    let most = pick(&[1, 1, 4, 24], random);
    start..(start + random.usize(..=most)).min(words.len())
}

fn mutated(samples: &[Vec<&[u8]>], random: &mut Rng) -> Vec<u8> {
    let odd = |list: &'static str, separator, random: &mut Rng| {
        pick(&list.split(separator).collect::<Vec<_>>(), random).as_bytes()
    };
    let mut words = samples[random.usize(..samples.len())].clone();
    for _ in 0..pick(&[1, 1, 1, 2, 3, 6], random) {
        let (place, donor) = (some_of(&words, random), &samples[random.usize(..samples.len())]);
        // A word for one of its own class leaves the syntax whole, so that the input gets deep into its reader.
        let mut from_place = (place.start..words.len()).chain(0..place.start);
        match random.u8(..8) {
            0 => drop(words.drain(place)),
            1 => drop(words.splice(place.start..place.start, words[place].to_vec())),
            2 => drop(words.splice(place, donor[some_of(donor, random)].to_vec())),
            3 | 4 => words.insert(place.start, odd(ODD_WORDS, '|', random)),
            5 | 6 => {
                if let Some(number) = from_place.find(|&index| words[index][0].is_ascii_digit()) {
                    words[number] = odd(ODD_NUMBERS, ' ', random);
                }
            }
            _ => {
                let is_name = |word: &[u8]| word[0].is_ascii_alphabetic();
                let other = donor[random.usize(..donor.len())..].iter().find(|word| is_name(word));
                if let Some((name, other)) = from_place.find(|&index| is_name(words[index])).zip(other) {
                    words[name] = other;
                }
            }
        }
    }
    let mut input = words.concat();
    if !input.is_empty() && random.u8(..6) == 0 {
        let place = random.usize(..input.len());
        input[place] ^= pick(&[0x20, 0x20, 0x01, 0x80], random);
    }
    input
}
