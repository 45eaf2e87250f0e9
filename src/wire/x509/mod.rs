//! X.509 certificates as bytes: PEM, the fields that pipit reads, and the few kinds that it writes.
//!
//! Nothing here checks a signature or decides on trust.

mod certificate;
mod der;
mod draft;
mod name;
pub mod pem;

pub use certificate::{Certificate, Usage, with_public_point};
pub use draft::{Draft, Role, signed};
pub use name::rfc2253;
