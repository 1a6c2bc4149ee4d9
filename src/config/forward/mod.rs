//! The `[[forward]]` tables of the agent's file.

mod nats;
mod table;

use std::collections::BTreeSet;

use anyhow::{Context, bail, ensure};
use futures::FutureExt;
use futures::future::{join, join_all};

use self::table::{Protocol, Target};
use super::lines::Table;
use super::values::{Credential, Parsed};
use super::{Connections, Stack};
use crate::agent::{Agent, Task};
use crate::forward::nats::ToNats;
use crate::forward::opensearch::ToOpenSearch;
use crate::forward::otlp::ToOtlp;
use crate::forward::postgres::{PostgresConfig, ToPostgres};
use crate::forward::s3::{S3Config, ToS3};
use crate::forward::{Destination, ForwardConfig, Forwarder, HttpEndpoint, ToAgent, each_queue};
use crate::model::{Name, QueuePattern};
use crate::session::SessionConfig;
use crate::transports::ClientTls;

pub(super) use self::table::ForwardTable;

const DEFAULT_INDEX: &str = "logs-%Y.%m.%d";

/// The queues that one table forwards, and as whom.
#[derive(Clone)]
struct Selection {
    patterns: Vec<QueuePattern>,
    consumer: Name,
    dead_letter_queue: Option<Name>,
    /// Those of all tables. No pattern takes them in.
    dead_letter_queues: BTreeSet<Name>,
}

/// Makes the task of one table.
pub(super) type Start = Box<dyn FnOnce(&Agent) -> Task>;

/// It checks the tables, and starts nothing.
pub(super) fn forwarders(tables: &[ForwardTable], stack: Stack) -> anyhow::Result<Vec<Start>> {
    let name = |key: &Option<Parsed<Name>>| key.clone().map(|name| name.0);
    let dead_letter_queues =
        BTreeSet::from_iter(tables.iter().flat_map(|it| name(&it.dead_letter_queue)));
    let mut earlier = Vec::new();
    let mut task = |table: &ForwardTable| {
        let (tls, (kind, target)) = (table.load_tls()?, table.target()?);
        let selection = Selection {
            patterns: table.queue.0.clone(),
            consumer: name(&table.consumer).unwrap_or(Name::new(format!("forward-{kind}"))?),
            dead_letter_queue: name(&table.dead_letter_queue),
            dead_letter_queues: dead_letter_queues.clone(),
        };
        selection.check(&earlier)?;
        earlier.push(selection.clone());
        task(table, (target, tls), selection, stack)
    };
    let numbered = |(index, table)| task(table).context(Table::Listed("forward", index));
    tables.iter().enumerate().map(numbered).collect()
}

fn task(
    table: &ForwardTable,
    (target, tls): (Target<'_>, Option<ClientTls>),
    queues: Selection,
    stack: Stack,
) -> anyhow::Result<Start> {
    let exposed = |key: &Option<Credential>| key.as_ref().map(|it| it.0.clone());
    Ok(match target {
        Target::Agent(address) => {
            let queue = table.to_queue.clone().map(|name| name.0);
            let session =
                SessionConfig { queue, secret: exposed(&table.secret), ..Default::default() };
            let (name, transport) = (
                address.to_string(),
                stack.transport(address.clone(), tls, Connections::OneForEachCall),
            );
            queues.start(move || {
                ToAgent::new(&name, transport.clone(), stack.clock(), session.clone())
            })
        }
        Target::Nats(servers) => {
            let config = table.nats_config(servers, tls.is_some())?;
            queues.start(move || ToNats::new(config.clone()))
        }
        Target::Postgres(url) => {
            let mut config = PostgresConfig::new(url.0.clone());
            config.table = table.table.clone().unwrap_or(config.table);
            (config.password, config.tls) = (exposed(&table.password), tls);
            queues.shared(ToPostgres::new(&config)?)
        }
        Target::S3(url) => {
            let mut config = S3Config::new(url);
            (config.endpoint, config.region, config.tls) =
                (table.endpoint.clone(), table.region.clone(), tls);
            config.flush_size = table.flush_size.map_or(config.flush_size, |size| size.0);
            config.flush_interval =
                table.flush_interval.map_or(config.flush_interval, |time| time.0);
            queues.shared(ToS3::new(&config)?)
        }
        Target::OpenSearch(url) => {
            let index = table.index.as_deref().unwrap_or(DEFAULT_INDEX);
            queues.shared(ToOpenSearch::new(endpoint(table, url, tls)?, index)?)
        }
        Target::Otlp(url) => queues.shared(match table.protocol.unwrap_or(Protocol::Http) {
            Protocol::Http => ToOtlp::http(endpoint(table, url, tls)?)?,
            Protocol::Grpc => ToOtlp::grpc(endpoint(table, url, tls)?)?,
        }),
    })
}

fn endpoint(
    table: &ForwardTable,
    url: &Credential,
    tls: Option<ClientTls>,
) -> anyhow::Result<HttpEndpoint> {
    let mut endpoint =
        tls.into_iter().try_fold(HttpEndpoint::new(url.0.expose())?, HttpEndpoint::with_tls)?;
    match (&table.user, &table.password) {
        (Some(user), Some(password)) => endpoint = endpoint.with_login(user, &password.0)?,
        (None, None) => {}
        _ => bail!("user and password go together: give both"),
    }
    for (name, value) in table.headers.iter().flatten() {
        endpoint = endpoint.with_header(name, &value.0)?;
    }
    Ok(if table.gzip == Some(true) { endpoint.with_gzip() } else { endpoint })
}

impl Selection {
    fn check(&self, earlier: &[Self]) -> anyhow::Result<()> {
        ensure!(!self.patterns.is_empty(), "queue is an empty list");
        for pattern in &self.patterns {
            ensure!(
                pattern.name().is_none_or(|name| self.config(&name).dead_letter_queue != name),
                "dead_letter_queue must be another queue"
            );
            let mut namesakes = earlier.iter().filter(|other| other.consumer == self.consumer);
            ensure!(
                !namesakes.any(|other| other.patterns.iter().any(|it| other.shares(it, pattern))),
                "an earlier table takes a queue that {pattern} takes too, as {}: give this one a consumer of its own",
                self.consumer
            );
        }
        Ok(())
    }

    /// Whether the two would take the same queue.
    fn shares(&self, one: &QueuePattern, other: &QueuePattern) -> bool {
        match (one.name(), other.name()) {
            (Some(name), None) | (None, Some(name)) if self.is_for_dead_letters(&name) => false,
            _ => one.overlaps(other),
        }
    }

    fn is_for_dead_letters(&self, name: &Name) -> bool {
        ForwardConfig::is_for_dead_letters(name) || self.dead_letter_queues.contains(name)
    }

    fn config(&self, queue: &Name) -> ForwardConfig {
        let mut config = ForwardConfig::new(queue.clone(), self.consumer.clone());
        config.dead_letter_queue =
            self.dead_letter_queue.clone().unwrap_or(config.dead_letter_queue);
        config
    }

    fn shared<D: Destination + Clone>(self, destination: D) -> Start {
        self.start(move || destination.clone())
    }

    fn start<D: Destination>(self, destination: impl Fn() -> D + Send + 'static) -> Start {
        Box::new(|agent| self.task(agent, destination))
    }

    fn task<D: Destination>(
        self,
        agent: &Agent,
        destination: impl Fn() -> D + Send + 'static,
    ) -> Task {
        let (names, own) = (
            BTreeSet::from_iter(self.patterns.iter().filter_map(QueuePattern::name)),
            agent.clone(),
        );
        let forwarder = move |this: &Self, name: &Name| {
            Forwarder::new(&own, this.config(name), destination()).with_retries(destination())
        };
        let (present, _) = agent.queue_names();
        for pattern in self.patterns.iter().filter(|it| it.name().is_none()) {
            if !present.iter().any(|name| pattern.matches(name)) {
                tracing::info!(%pattern, consumer = %self.consumer, "a forwarder's pattern matches no queue yet");
            }
        }
        let named = join_all(names.iter().map(|name| forwarder(&self, name).run()));
        let matching = each_queue(agent.clone(), move |name| {
            let is_taken = !names.contains(name)
                && !self.is_for_dead_letters(name)
                && self.patterns.iter().any(|pattern| pattern.matches(name));
            is_taken.then(|| forwarder(&self, name))
        });
        join(named, matching).map(drop).boxed()
    }
}
