//! Who may do what.

use std::collections::BTreeMap;

use crate::model::{Code, Secret, Status};
use crate::queue::TokenHash;

/// The credentials that an agent accepts. With none, it is open.
#[derive(Clone, Debug, Default)]
pub struct Access {
    /// It may do anything, until there are users. From then on it may only write.
    pub shared_secret: Option<Secret>,
    /// Passwords by name. A user's credential is `name:password`, and may do anything.
    pub users: BTreeMap<String, Secret>,
}

/// What a request needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Permission {
    /// To store records.
    Write,
    /// To read, commit, inspect and manage.
    Read,
}

/// Whose credential it was.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Principal {
    /// The agent is open.
    Anyone,
    /// The shared secret.
    SharedSecret,
    /// The user of this name.
    User(String),
}

/// Why a request is refused. The client's fault; a retry cannot help.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Denied {
    /// The credential is not known.
    #[error("the credential is wrong or missing")]
    Unauthenticated,
    /// The credential is known, and is not enough.
    #[error("the shared secret may only write; use name:password")]
    WriteOnly,
}

impl Access {
    /// Whether anyone may do anything.
    pub fn is_open(&self) -> bool {
        self.shared_secret.is_none() && self.users.is_empty()
    }

    /// Checks a credential, which is empty if there was none. The time that this takes says
    /// nothing about how much of it is right, nor about which users exist.
    pub fn check(&self, credential: &str, needed: Permission) -> Result<Principal, Denied> {
        if self.is_open() {
            return Ok(Principal::Anyone);
        }
        let given = TokenHash::of(credential.as_bytes());
        let mut user = None;
        for (name, password) in &self.users {
            if given.matches(format!("{name}:{}", password.expose()).as_bytes()) {
                user = Some(Principal::User(name.clone()));
            }
        }
        let secret = self.shared_secret.as_ref().filter(|_| !credential.is_empty());
        match (user, secret.is_some_and(|secret| given.matches(secret.expose().as_bytes()))) {
            (Some(user), _) => Ok(user),
            (None, false) => Err(Denied::Unauthenticated),
            (None, true) if needed == Permission::Write || self.users.is_empty() => {
                Ok(Principal::SharedSecret)
            }
            (None, true) => Err(Denied::WriteOnly),
        }
    }
}

/// The credential in an `authorization` header, or nothing if there is none that can be read.
#[cfg(any(feature = "http", feature = "otlp"))]
pub(crate) fn credential_in(header: Option<&[u8]>) -> String {
    use base64::Engine;
    let read = |header| {
        let (scheme, value) = str::from_utf8(header).ok()?.split_once(' ')?;
        let decoded = || base64::engine::general_purpose::STANDARD.decode(value.trim_start()).ok();
        match &*scheme.to_ascii_lowercase() {
            "bearer" => Some(value.trim_start().to_owned()),
            "basic" => String::from_utf8(decoded()?).ok(),
            _ => None,
        }
    };
    header.and_then(read).unwrap_or_default()
}

impl From<Denied> for Status {
    fn from(denied: Denied) -> Self {
        match denied {
            Denied::Unauthenticated => Self::new(Code::Unauthenticated, denied),
            Denied::WriteOnly => Self::new(Code::PermissionDenied, denied),
        }
    }
}
