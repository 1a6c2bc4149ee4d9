//! An identity that outlives the producer's process.

use std::fmt;
use std::str::FromStr;

use crate::runtime::fill_from_system;

const PREFIX: &str = "ticket1";
const HEX_DIGITS: usize = 32;

/// A random session id and the proof that goes with it. An application that stores one before it
/// sends can resume after its own crash: see [`Session::with_ticket`](super::Session::with_ticket).
#[derive(Clone, PartialEq, Eq)]
pub struct Ticket {
    id: String,
    proof: u128,
}

/// Text that [`Ticket::to_text`] did not write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this is not a ticket: expected \"ticket1:\", 32 hex digits, \":\" and 32 more")]
pub struct InvalidTicket;

impl Ticket {
    /// A new ticket, from the operating system's random source.
    pub fn generate() -> Self {
        let mut bytes = [[0; 16]; 2];
        fill_from_system(bytes.as_flattened_mut());
        let [id, proof] = bytes.map(u128::from_le_bytes);
        Self::new(id, proof)
    }

    /// A ticket that an application derives from something that it keeps anyway. Whoever can guess
    /// `proof` can write under the id.
    pub fn new(id: u128, proof: u128) -> Self {
        Self::named(format!("{id:032x}"), proof)
    }

    /// A ticket with any id. Unless that is 32 hex digits, its `to_text` cannot be parsed.
    pub(crate) fn named(id: String, proof: u128) -> Self {
        Self { id, proof }
    }

    /// The session id, which consumers see.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The form to store, which `parse` reads. Keep it private: it holds the proof.
    pub fn to_text(&self) -> String {
        format!("{PREFIX}:{}:{:032x}", self.id, self.proof)
    }

    pub(crate) fn proof(&self) -> [u8; 16] {
        self.proof.to_be_bytes()
    }
}

impl FromStr for Ticket {
    type Err = InvalidTicket;

    fn from_str(text: &str) -> Result<Self, InvalidTicket> {
        let hex = |part: &str| match part.len() {
            HEX_DIGITS => u128::from_str_radix(part, 16).map_err(|_| InvalidTicket),
            _ => Err(InvalidTicket),
        };
        match text.trim_start_matches('\u{feff}').trim().split(':').collect::<Vec<_>>()[..] {
            [PREFIX, id, proof] => Ok(Self::new(hex(id)?, hex(proof)?)),
            _ => Err(InvalidTicket),
        }
    }
}

impl fmt::Debug for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket").field("id", &self.id).finish_non_exhaustive()
    }
}
