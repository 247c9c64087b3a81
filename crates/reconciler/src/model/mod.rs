//! The plain data that the other parts exchange, and the rules that follow from it alone.

mod ancestry;
mod digest;
mod draft;
mod link;
mod options;
mod record;
mod report;
mod spelling;
mod step;
mod subject;
#[cfg(test)]
pub(crate) mod test_tree;
mod version;

pub use ancestry::*;
pub use digest::*;
pub(crate) use draft::*;
pub use link::*;
pub use options::*;
pub use record::*;
pub use report::*;
pub use spelling::*;
pub(crate) use step::*;
pub(crate) use subject::*;
pub use version::*;
