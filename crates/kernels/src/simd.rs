//! Instruction set detection and dispatch, and the vector operations that kernels use.

use fearless_simd::{Level, prelude::*};

use crate::buffer::FLOATS_PER_CACHE_LINE;

/// An instruction set that has been detected on this CPU.
#[derive(Clone, Copy, Debug)]
pub struct SimdLevel {
    pub(crate) instruction_set: InstructionSet,
    #[cfg(target_arch = "x86_64")]
    pub(crate) bf16: Option<Avx512Bf16>,
}

#[cfg(target_arch = "x86_64")]
type Baseline = fearless_simd::Sse2;
#[cfg(target_arch = "aarch64")]
type Baseline = fearless_simd::Neon;
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
type Baseline = fearless_simd::Fallback;

/// A 6-row tile of `n` vectors needs `7n + 1` registers. x86 has 16 without AVX-512, and the other targets have 32.
const BASELINE_TILE_VECTORS: usize = if cfg!(target_arch = "aarch64") { 4 } else { 2 };

#[derive(Clone, Copy, Debug)]
pub(crate) enum InstructionSet {
    #[cfg(target_arch = "x86_64")]
    Avx512(Native<fearless_simd::Avx512, 4>),
    #[cfg(target_arch = "x86_64")]
    Avx2(Native<fearless_simd::Avx2, 2>),
    Baseline(Native<Baseline, BASELINE_TILE_VECTORS>),
    #[cfg(feature = "testing")]
    EmulatedWide(EmulatedWide),
}

impl SimdLevel {
    /// Returns the instruction sets that this CPU supports, fastest first.
    pub fn detect_available() -> Vec<Self> {
        let level = Level::new();
        #[cfg(target_arch = "x86_64")]
        let (baseline, faster) = (
            level.as_sse2().expect("every x86-64 CPU has SSE2"),
            [
                level.as_avx512().map(Native).map(InstructionSet::Avx512),
                level.as_avx2().map(Native).map(InstructionSet::Avx2),
            ],
        );
        #[cfg(target_arch = "aarch64")]
        let (baseline, faster) = (level.as_neon().expect("every AArch64 CPU has NEON"), [None]);
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        let (baseline, faster) = (Baseline::new(), [None]);
        let slower = [
            InstructionSet::Baseline(Native(baseline)),
            #[cfg(feature = "testing")]
            InstructionSet::EmulatedWide(EmulatedWide(baseline)),
        ];
        faster.into_iter().flatten().chain(slower).map(Self::new).collect()
    }

    fn new(instruction_set: InstructionSet) -> Self {
        Self {
            instruction_set,
            #[cfg(target_arch = "x86_64")]
            bf16: None,
        }
    }

    /// Allows large matrix products to round their operands to bf16, on CPUs where that is faster.
    #[must_use]
    pub fn with_bf16(self) -> Self {
        #[cfg(target_arch = "x86_64")]
        if let InstructionSet::Avx512(Native(simd)) = self.instruction_set {
            return Self { bf16: Avx512Bf16::detect(simd), ..self };
        }
        self
    }

    /// Undoes [`Self::with_bf16`].
    pub(crate) fn without_bf16(self) -> Self {
        Self::new(self.instruction_set)
    }

    pub fn detect_fastest() -> Self {
        static FASTEST: std::sync::LazyLock<SimdLevel> = std::sync::LazyLock::new(|| SimdLevel::detect_available()[0]);
        *FASTEST
    }

    pub fn name(self) -> &'static str {
        match self.instruction_set {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2(_) => "avx2",
            InstructionSet::Baseline(_) => "plain",
            #[cfg(feature = "testing")]
            InstructionSet::EmulatedWide(_) => "wide",
        }
    }

    /// Runs `body` compiled for this instruction set. `body` and everything that it calls must be `#[inline(always)]`.
    #[inline(always)]
    pub fn dispatch<R>(self, body: impl FnOnce() -> R) -> R {
        with_isa!(self, isa => body())
    }

    /// Returns the number of `f32` lanes in a vector.
    #[inline]
    pub fn lanes(self) -> usize {
        fn get_lane_count<I: Isa>(_: I) -> usize {
            I::LANES
        }
        match self.instruction_set {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512(isa) => get_lane_count(isa),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2(isa) => get_lane_count(isa),
            InstructionSet::Baseline(isa) => get_lane_count(isa),
            #[cfg(feature = "testing")]
            InstructionSet::EmulatedWide(isa) => get_lane_count(isa),
        }
    }
}

pub(crate) const MAX_LANES: usize = 16;

/// Evaluates `$body`, compiled for the instruction set of `$simd_level`, with `$isa` bound to that instruction set.
///
/// Whatever the body calls must be `#[inline(always)]`: anything else silently runs as baseline code.
macro_rules! with_isa {
    ($simd_level:expr, $isa:ident => $body:expr) => {
        match $simd_level.instruction_set {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::InstructionSet::Avx512($isa) => $crate::simd::Isa::dispatch(
                $isa,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::InstructionSet::Avx2($isa) => $crate::simd::Isa::dispatch(
                $isa,
                #[inline(always)]
                || $body,
            ),
            $crate::simd::InstructionSet::Baseline($isa) => $crate::simd::Isa::dispatch(
                $isa,
                #[inline(always)]
                || $body,
            ),
            #[cfg(feature = "testing")]
            $crate::simd::InstructionSet::EmulatedWide($isa) => $crate::simd::Isa::dispatch(
                $isa,
                #[inline(always)]
                || $body,
            ),
        }
    };
}
pub(crate) use with_isa;

pub(crate) trait Isa: Copy {
    type Simd: Simd;
    type Vector: SimdFloat<Self::Simd, Element = f32>;
    const LANES: usize = Self::Vector::LEN;
    /// The width of a matrix product's register tile, in vectors.
    const TILE_VECTORS: usize;

    fn simd(self) -> Self::Simd;

    #[inline(always)]
    fn dispatch<R>(self, body: impl FnOnce() -> R) -> R {
        self.simd().vectorize(body)
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Self::Vector {
        Self::Vector::splat(self.simd(), value)
    }

    #[inline(always)]
    fn multiply_add(self, sum: Self::Vector, left: Self::Vector, right: Self::Vector) -> Self::Vector {
        left.mul_add(right, sum)
    }

    /// # Safety
    /// `LANES` values must be readable at `source`.
    #[inline(always)]
    unsafe fn load(self, source: *const f32) -> Self::Vector {
        Self::Vector::from_slice(self.simd(), unsafe { std::slice::from_raw_parts(source, Self::LANES) })
    }

    /// # Safety
    /// `LANES` values must be writable at `destination`.
    #[inline(always)]
    unsafe fn store(self, destination: *mut f32, vector: Self::Vector) {
        vector.store_slice(unsafe { std::slice::from_raw_parts_mut(destination, Self::LANES) });
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Native<S, const TILE: usize>(S);

impl<S: Simd, const TILE: usize> Isa for Native<S, TILE> {
    type Simd = S;
    type Vector = S::f32s;
    const TILE_VECTORS: usize = TILE;

    #[inline(always)]
    fn simd(self) -> S {
        self.0
    }
}

/// A token that proves support for AVX-512 BF16. The operands of its `multiply_add` hold two bf16 values per lane.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx512Bf16(fearless_simd::Avx512);

#[cfg(target_arch = "x86_64")]
impl Isa for Avx512Bf16 {
    type Simd = fearless_simd::Avx512;
    type Vector = fearless_simd::f32x16<fearless_simd::Avx512>;
    const TILE_VECTORS: usize = 4;

    #[inline(always)]
    fn simd(self) -> fearless_simd::Avx512 {
        self.0
    }

    #[inline(always)]
    fn multiply_add(self, sum: Self::Vector, left: Self::Vector, right: Self::Vector) -> Self::Vector {
        use std::arch::x86_64::__m512;

        // This uses assembly because the intrinsic is not inlined into callers that are compiled without its feature.
        #[target_feature(enable = "avx512f")]
        #[inline]
        unsafe fn add_dot_products(mut sum: __m512, left: __m512, right: __m512) -> __m512 {
            unsafe {
                std::arch::asm!("vdpbf16ps {}, {}, {}", inout(zmm_reg) sum, in(zmm_reg) left, in(zmm_reg) right,
                    options(pure, nomem, nostack, preserves_flags));
            }
            sum
        }
        // SAFETY: `detect` has verified that the CPU supports `vdpbf16ps`.
        unsafe { add_dot_products(sum.into(), left.into(), right.into()) }.simd_into(self.0)
    }
}

#[cfg(target_arch = "x86_64")]
impl Avx512Bf16 {
    /// Returns `None` unless the CPU supports AVX-512 BF16 and is from AMD, where the speedup has been measured.
    fn detect(simd: fearless_simd::Avx512) -> Option<Self> {
        let is_amd = std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Auth";
        (is_amd && is_x86_feature_detected!("avx512bf16")).then_some(Self(simd))
    }
}

/// Emulates AVX-512's vector width and register tile with baseline instructions, so that any machine can test them.
#[cfg(feature = "testing")]
#[derive(Clone, Copy, Debug)]
pub(crate) struct EmulatedWide(Baseline);

#[cfg(feature = "testing")]
impl Isa for EmulatedWide {
    type Simd = Baseline;
    type Vector = fearless_simd::f32x16<Baseline>;
    const TILE_VECTORS: usize = 4;

    #[inline(always)]
    fn simd(self) -> Baseline {
        self.0
    }
}

/// Prefetches a slice a few cache lines at a time, so that the loads overlap with the current product's arithmetic.
#[derive(Clone, Copy, Default)]
pub(crate) struct Prefetcher<'a>(pub &'a [f32]);

impl Prefetcher<'_> {
    const LINES_PER_CALL: usize = 4;

    #[inline(always)]
    pub fn prefetch_next(&mut self) {
        if let Some(lines) = self.0.split_off(..Self::LINES_PER_CALL * FLOATS_PER_CACHE_LINE) {
            for line in 0..Self::LINES_PER_CALL {
                prefetch(&lines[line * FLOATS_PER_CACHE_LINE]);
            }
        }
    }
}

/// Prefetches the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch(address: *const f32) {
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    let _ = address;
}
