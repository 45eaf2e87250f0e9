//! Random messages for tests. Nothing in the binary calls this, so the linker leaves it out.

use std::borrow::Cow;

use fastrand::Rng;

use super::{ErrorCode, Uuid};

pub trait Sample {
    /// A value that `version` can carry: fields that it lacks keep their defaults.
    fn sample(rng: &mut Rng, version: i16) -> Self;
}

/// Longer than 127 bytes, where a flexible length needs a second byte.
const TEXT: &str = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ\
                    zyxwvutsrqponmlkjihgfedcba9876543210ZYXWVUTSRQPONMLKJIHGFEDCBA\
                    a0b1c2d3e4f5g6h7i8j9";

macro_rules! samples {
    ($($type:ty = |$rng:ident| $value:expr;)*) => {$(
        impl Sample for $type {
            fn sample($rng: &mut Rng, _version: i16) -> Self {
                $value
            }
        }
    )*};
}

samples! {
    bool = |rng| rng.bool();
    i8 = |rng| rng.i8(..);
    u16 = |rng| rng.u16(..);
    // The shift makes small numbers, 0 and -1 as common as large ones.
    i16 = |rng| rng.i16(..) >> rng.u8(..16);
    i32 = |rng| rng.i32(..) >> rng.u8(..32);
    i64 = |rng| rng.i64(..) >> rng.u8(..64);
    f64 = |rng| rng.f64();
    Uuid = |rng| rng.u128(..).to_be_bytes();
    ErrorCode = |rng| ErrorCode(if rng.bool() { 0 } else { rng.i16(1000..) });
    &str = |rng| text(rng);
    Cow<'_, str> = |rng| text(rng).into();
    &[u8] = |rng| text(rng).as_bytes();
}

fn text(rng: &mut Rng) -> &'static str {
    let start = usize::from(rng.u8(..8));
    let length = if rng.u8(..8) == 0 { rng.u8(125..131) } else { rng.u8(..6) };
    &TEXT[start..][..length.into()]
}

impl<T: Sample> Sample for Option<T> {
    fn sample(rng: &mut Rng, version: i16) -> Self {
        (rng.u8(..4) != 0).then(|| T::sample(rng, version))
    }
}

impl<T: Sample> Sample for Vec<T> {
    fn sample(rng: &mut Rng, version: i16) -> Self {
        (0..rng.u8(..3)).map(|_| T::sample(rng, version)).collect()
    }
}
