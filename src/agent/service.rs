//! Routes each gRPC call to its method.

use std::panic::AssertUnwindSafe;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};

use super::responses::Items;
use super::{Agent, control, intake, reading};
use crate::model::{Code, Status};
use crate::runtime::transport::{Incoming, Reply, Service};
use crate::wire::{CONTROL_PATH, READ_PATH, SESSION_PATH};

impl Service for Agent {
    fn call(&self, path: &str, requests: Incoming) -> Reply {
        self.reply(match path {
            SESSION_PATH => intake::serve(self.clone(), false, requests).boxed(),
            READ_PATH => reading::serve(self.clone(), requests, Items::Messages).boxed(),
            CONTROL_PATH => control::serve(self.clone(), requests).boxed(),
            _ => stream::iter([Err(Status::new(Code::Unimplemented, "there is no such method"))])
                .boxed(),
        })
    }

    fn call_for_body(&self, path: &str, requests: Incoming) -> Reply {
        match path {
            READ_PATH => {
                self.reply(reading::serve(self.clone(), requests, Items::BodyParts).boxed())
            }
            _ => self.call(path, requests).into_body(),
        }
    }
}

/// Takes sessions from within the agent's process, which need no credential.
#[cfg(feature = "cli")]
pub(crate) struct OwnInputs(pub(crate) Agent);

#[cfg(feature = "cli")]
impl Service for OwnInputs {
    fn call(&self, _: &str, requests: Incoming) -> Reply {
        self.0.reply(intake::serve(self.0.clone(), true, requests).boxed())
    }
}

impl Agent {
    fn reply(&self, messages: BoxStream<'static, Result<Bytes, Status>>) -> Reply {
        let open = self.calls().begin();
        let messages = AssertUnwindSafe(messages).catch_unwind().map(move |message| {
            let _counted_until_dropped = &open;
            message.unwrap_or_else(|_| {
                Err(Status::new(Code::Internal, "the agent failed in this call"))
            })
        });
        Reply { max_request_size: Some(self.max_message_size()), messages: messages.boxed() }
    }
}
