//! A query as a request carries it.

use super::v1;
use crate::model::Query;

#[doc(hidden)]
impl From<Query> for v1::Filter {
    fn from(Query { since, until, grep, meta, tail, .. }: Query) -> Self {
        let meta = meta.into_iter().map(|(key, value)| v1::Label { key, value }).collect();
        Self { since, until, grep, meta, tail }
    }
}
