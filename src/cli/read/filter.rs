//! The flags that make a read a query.

use crate::http::key_and_value;
use crate::http::time::Moment;
use crate::model::Query;

#[derive(clap::Args)]
#[group(id = "filter", conflicts_with = "consumer")]
#[command(next_help_heading = "Finding records")]
pub(super) struct Filter {
    /// Only records with this timestamp or a later one: 2030-01-01T14:02:00Z, a local time such as
    /// "2030-01-01 14:02", 14:02 or today, or a duration ago such as 15m
    #[arg(long, value_name = "TIME")]
    since: Option<Moment>,
    /// Only records with an earlier timestamp
    #[arg(long, value_name = "TIME")]
    until: Option<Moment>,
    /// Only records whose payload contains this regular expression. Start it with (?i) to ignore case
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    grep: Option<String>,
    /// Only records with this metadata, such as _host=web-1. If it is repeated, all must hold
    #[arg(long = "where", value_name = "KEY=VALUE", value_parser = key_and_value)]
    meta: Vec<(String, String)>,
    /// Only the last N records that match, oldest first
    #[arg(long, value_name = "N")]
    tail: Option<u64>,
}

impl Filter {
    /// `None` if no flag is given. The caller decides where the stream ends.
    pub(super) fn query(&self, from: Option<u64>) -> Option<Query> {
        let query = Query {
            since: self.since.map(|Moment(time)| time),
            until: self.until.map(|Moment(time)| time),
            grep: self.grep.clone(),
            meta: self.meta.clone(),
            tail: self.tail,
            ..Query::default()
        };
        (query != Query::default()).then_some(Query { from, follow: true, ..query })
    }
}
