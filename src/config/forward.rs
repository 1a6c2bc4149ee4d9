//! The `[[forward]]` tables of the agent's file.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use futures::FutureExt;
use serde::Deserialize;

use super::values::{Credential, Parsed, without_values};
use super::{ClientOptions, Stack};
use crate::agent::{Agent, Task};
use crate::forward::nats::{ConnectOptions, NatsConfig, ToNats};
use crate::forward::{ForwardConfig, Forwarder, ToAgent};
use crate::model::{Name, Secret};
use crate::session::SessionConfig;
use crate::transports::Address;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ForwardTable {
    queue: Parsed<Name>,
    consumer: Option<Parsed<Name>>,
    dead_letter_queue: Option<Parsed<Name>>,
    #[serde(default)]
    tls: toml::Table,

    agent: Option<Parsed<Address>>,
    to_queue: Option<Parsed<Name>>,
    secret: Option<Credential>,

    /// No error repeats it, as it may hold a password.
    nats: Option<toml::Value>,
    subject: Option<String>,
    domain: Option<Parsed<Name>>,
    max_in_flight: Option<usize>,
    #[serde(default, deserialize_with = "super::values::path")]
    credentials_file: Option<PathBuf>,
    #[serde(default, deserialize_with = "super::values::path")]
    nkey_file: Option<PathBuf>,
    user: Option<String>,
    password: Option<Credential>,
    token: Option<Credential>,
    inbox_prefix: Option<String>,
    tls_first: Option<bool>,
}

#[derive(Clone)]
enum Login {
    Anonymous,
    CredentialsFile(PathBuf),
    NkeyFile(PathBuf),
    Password(String, Secret),
    Token(Secret),
}

/// A forwarder for each table. It checks them, and starts nothing.
pub(super) fn forwarders(
    agent: &Agent,
    tables: &[ForwardTable],
    stack: Stack,
) -> anyhow::Result<Vec<Task>> {
    let mut taken = BTreeSet::new();
    let forwarder = |(index, table): (usize, &ForwardTable)| {
        let forwarder = table.forwarder(agent, stack, &mut taken);
        forwarder.with_context(|| format!("[[forward]] table {}", index + 1))
    };
    tables.iter().enumerate().map(forwarder).collect()
}

impl ForwardTable {
    fn forwarder(
        &self,
        agent: &Agent,
        stack: Stack,
        taken: &mut BTreeSet<(Name, Name)>,
    ) -> anyhow::Result<Task> {
        let name = |key: &Option<Parsed<Name>>| key.clone().map(|name| name.0);
        let usual = Name::new(if self.nats.is_some() { "forward-nats" } else { "forward-agent" })?;
        let mut config =
            ForwardConfig::new(self.queue.0.clone(), name(&self.consumer).unwrap_or(usual));
        config.dead_letter_queue =
            name(&self.dead_letter_queue).unwrap_or(config.dead_letter_queue);
        ensure!(
            config.dead_letter_queue != config.queue,
            "dead_letter_queue must be another queue"
        );
        ensure!(
            taken.insert((config.queue.clone(), config.consumer.clone())),
            "an earlier table forwards {} as {}: give this one a consumer of its own",
            config.queue,
            config.consumer
        );
        let tls: ClientOptions =
            self.tls.clone().try_into().map_err(|error: toml::de::Error| {
                anyhow!("tls: {}", without_values(error.message()))
            })?;
        let tls = tls.load()?;
        match (&self.agent, &self.nats) {
            (Some(Parsed(address)), None) => {
                refuse(&self.nats_keys(), "nats")?;
                let secret = self.secret.as_ref().map(|secret| secret.0.clone());
                let session =
                    SessionConfig { queue: name(&self.to_queue), secret, ..Default::default() };
                let transport = stack.transport(address.clone(), tls);
                let to = ToAgent::new(address.to_string(), transport, stack.clock(), session);
                Ok(Forwarder::new(agent, config, to).run().boxed())
            }
            (None, Some(servers)) => {
                refuse(
                    &[("to_queue", self.to_queue.is_some()), ("secret", self.secret.is_some())],
                    "agent",
                )?;
                let to = ToNats::new(self.nats_config(servers, tls.is_some())?);
                Ok(Forwarder::new(agent, config, to).run().boxed())
            }
            _ => bail!("give either agent, or nats and subject"),
        }
    }

    fn nats_keys(&self) -> [(&'static str, bool); 10] {
        [
            ("subject", self.subject.is_some()),
            ("domain", self.domain.is_some()),
            ("max_in_flight", self.max_in_flight.is_some()),
            ("credentials_file", self.credentials_file.is_some()),
            ("nkey_file", self.nkey_file.is_some()),
            ("user", self.user.is_some()),
            ("password", self.password.is_some()),
            ("token", self.token.is_some()),
            ("inbox_prefix", self.inbox_prefix.is_some()),
            ("tls_first", self.tls_first.is_some()),
        ]
    }

    fn nats_config(&self, servers: &toml::Value, needs_tls: bool) -> anyhow::Result<NatsConfig> {
        let listed = servers.as_array().map_or(std::slice::from_ref(servers), Vec::as_slice);
        let urls: Option<Vec<_>> = listed.iter().map(toml::Value::as_str).collect();
        let urls = urls.context("nats is a URL in quotes, or a list of them")?.join(",");
        let subject = self.subject.as_ref().context("nats needs a subject")?;
        let mut config = NatsConfig::new(&urls, subject)?
            .with_in_flight(self.max_in_flight.unwrap_or(NatsConfig::MAX_IN_FLIGHT))?;
        if let Some(Parsed(domain)) = &self.domain {
            config = config.with_domain(domain.clone());
        }
        let (login, tls) = (self.login()?, self.tls.clone());
        ensure!(
            matches!(login, Login::Anonymous) || !urls.contains('@'),
            "give a credential either in the URL or in a key of its own"
        );
        let (inbox_prefix, tls_first) = (self.inbox_prefix.clone(), self.tls_first == Some(true));
        ensure!(
            inbox_prefix
                .iter()
                .flat_map(|prefix| prefix.split('.'))
                .all(|word| Name::new(word).is_ok()),
            "inbox_prefix is words of A-Z, a-z, 0-9, _ and -, with dots between"
        );
        let options = move || {
            let setting = |key| tls.get(key).and_then(toml::Value::as_str);
            let mut options = login.options()?.require_tls(needs_tls);
            if let Some(ca) = setting("ca") {
                options = options.add_root_certificates(ca.into());
            }
            if let Some((certificate, key)) = setting("certificate").zip(setting("key")) {
                options = options.add_client_certificate(certificate.into(), key.into());
            }
            options =
                setting("server_name").into_iter().fold(options, ConnectOptions::tls_server_name);
            options = inbox_prefix.iter().fold(options, ConnectOptions::custom_inbox_prefix);
            Ok(if tls_first { options.tls_first() } else { options })
        };
        options()?;
        Ok(config.with_options(options))
    }

    fn login(&self) -> anyhow::Result<Login> {
        Ok(
            match (&self.credentials_file, &self.nkey_file, &self.user, &self.password, &self.token)
            {
                (None, None, None, None, None) => Login::Anonymous,
                (Some(path), None, None, None, None) => Login::CredentialsFile(path.clone()),
                (None, Some(path), None, None, None) => Login::NkeyFile(path.clone()),
                (None, None, Some(user), Some(password), None) => {
                    Login::Password(user.clone(), password.0.clone())
                }
                (None, None, None, None, Some(token)) => Login::Token(token.0.clone()),
                _ => bail!("give one of credentials_file, nkey_file, token, or user with password"),
            },
        )
    }
}

impl Login {
    /// Files are read each time, so that a renewed credential needs no restart.
    fn options(&self) -> io::Result<ConnectOptions> {
        match self {
            Self::Anonymous => Ok(ConnectOptions::new()),
            Self::CredentialsFile(path) => from_file(path, ConnectOptions::with_credentials),
            Self::NkeyFile(path) => from_file(path, with_seed),
            Self::Password(user, password) => {
                Ok(ConnectOptions::with_user_and_password(user.clone(), password.expose().into()))
            }
            Self::Token(token) => Ok(ConnectOptions::with_token(token.expose().into())),
        }
    }
}

/// The NATS tools write a seed alone, above its public key, or between lines of dashes.
fn with_seed(text: &str) -> io::Result<ConnectOptions> {
    let seed = text.split_whitespace().find(|word| nkeys::KeyPair::from_seed(word).is_ok());
    let seed = seed.ok_or_else(|| io::Error::other("it has no nkey seed, which begins with SU"))?;
    Ok(ConnectOptions::with_nkey(seed.into()))
}

fn from_file(
    path: &Path,
    parse: impl FnOnce(&str) -> io::Result<ConnectOptions>,
) -> io::Result<ConnectOptions> {
    // The parser of credentials wants the last line ended.
    std::fs::read_to_string(path)
        .and_then(|text| parse(&format!("{}\n", text.trim_start_matches('\u{feff}'))))
        .map_err(|error| io::Error::other(format!("cannot use {}: {error}", path.display())))
}

fn refuse(keys: &[(&str, bool)], owner: &str) -> anyhow::Result<()> {
    match keys.iter().find(|(_, is_given)| *is_given) {
        Some((key, _)) => bail!("{key} goes only with {owner}"),
        None => Ok(()),
    }
}
