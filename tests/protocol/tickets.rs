//! Sessions that outlive their process.

use ackline::transport::{Code, Transport};
use ackline::{NumberedSender, SendError, Session, Ticket};
use futures::FutureExt;
use futures::future::RemoteHandle;

use crate::lab::{Lab, version};
use crate::script::Script;

/// Dropping the handle is a crash.
fn start(
    lab: &Lab,
    transport: impl Transport,
    ticket: &Ticket,
) -> (NumberedSender, RemoteHandle<()>) {
    let (sender, session) =
        Session::with_ticket(transport, lab.clock.clone(), version(1), ticket.clone());
    let (session, handle) = session.remote_handle();
    lab.spawn(session);
    (sender, handle)
}

#[test]
fn a_restarted_application_learns_where_it_stands_and_may_repeat_itself() {
    let (mut lab, ticket) = (Lab::new(), Ticket::generate());
    let (sender, process) = start(&lab, lab.agent.transport(), &ticket);
    assert_eq!(lab.now(sender.last_seq_no()), Ok(0));
    lab.agent.hold_acks(true);
    assert!(lab.try_now(sender.send(10, "a")).is_none());
    drop(process);
    lab.agent.restart().unwrap();
    lab.agent.hold_acks(false);

    let stored: Ticket = format!("\u{feff}{}\r\n", ticket.to_text()).parse().unwrap();
    let (sender, _process) = start(&lab, lab.agent.transport(), &stored);
    assert_eq!(lab.now(sender.last_seq_no()), Ok(10));
    lab.now(sender.send(10, "a")).unwrap();
    lab.now(sender.send(25, "b")).unwrap();
    assert_eq!(
        lab.now(sender.send(25, "c")),
        Err(SendError::OutOfOrder { seq_no: 25, previous: 25 })
    );
    assert_eq!(
        (lab.stored(), sender.last_acknowledged()),
        (vec!["a".into(), "b".into()], Some(25))
    );
    assert_eq!(lab.agent.stored("default")[1].session_id(), ticket.id());
}

#[test]
fn a_conflict_reconnects_after_initialized_and_ends_the_session_in_place_of_it() {
    let (mut agent, ticket) = (Script::new(None), Ticket::generate());
    let (sender, _process) = start(&agent.lab, agent.transport.clone(), &ticket);
    let receipt = sender.try_feed(1, "a").unwrap();
    let first = agent.answer();
    assert_eq!((&*first.session_id, first.session_binding_proof.len()), (ticket.id(), 16));
    agent.initialize(ticket.id(), 0, None, "");
    agent.fail(Code::AlreadyExists);
    assert_eq!(agent.answer(), first, "the proof goes on every Initialize");
    agent.fail(Code::AlreadyExists);
    assert_eq!(receipt.outcome(), Some(Err(SendError::TicketConflict { records: 1 })));
}

#[test]
fn the_stored_form_of_a_ticket_stays_readable() {
    let text = "ticket1:000102030405060708090a0b0c0d0e0f:f0e0d0c0b0a090807060504030201000";
    assert_eq!(text.parse::<Ticket>().unwrap().to_text(), text);
    assert!(text[..text.len() - 1].parse::<Ticket>().is_err());
}
