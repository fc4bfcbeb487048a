//! Model APIs: their endpoints, requests and usage reports.

mod endpoint;

pub use endpoint::{Api, Endpoint, is_model_list};
