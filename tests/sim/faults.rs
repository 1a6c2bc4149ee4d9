//! The faults that can befall a node.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ackline::GapCause;
use futures::future::select;

use crate::node::Node;
use crate::run::Run;

/// Rot in the newest segments can erase a session's number, which no single disk survives. The
/// queue's own tests cover what happens then.
const SEGMENTS_SPARED: usize = 3;

pub(crate) const KINDS: u64 = 11;

pub(crate) async fn inflict(run: &Run, node: &Node, kind: u64) {
    let (world, disk) = (&run.world, &node.disk);
    match kind {
        0 | 1 => node.network.break_a_link(),
        2 => node.kill(),
        3 => disk.kill_after(Some(world.pick(..20))),
        4 => disk.fail_after(world.pick(..20)),
        5 => disk.fail_syncs(world.pick(1..4) as u32),
        // A failure, and death before the agent has cleaned up after it.
        6 => {
            let count = world.pick(..12);
            disk.fail_after(count);
            disk.kill_after(Some(count + 1 + world.pick(..3) * world.pick(..6)));
        }
        7 => disk.set_capacity(if world.percent(60) {
            disk.used() + world.pick(..12_000)
        } else {
            1 << 40
        }),
        8 => match world.pick(..3) {
            0 => node.stalls.store(true, Relaxed),
            1 => world.clock.set_unix_micros(world.pick(..1 << 52)),
            _ => shut_down(run, node).await,
        },
        9 => rot(run, &run.node),
        _ => node.network.stormy.store(world.percent(70), Relaxed),
    }
}

pub(crate) fn heal(node: &Node) {
    node.network.stormy.store(false, Relaxed);
    node.second_crash_chance.store(0, Relaxed);
    node.disk.heal();
}

async fn shut_down(run: &Run, node: &Node) {
    if let Some(agent) = node.agent() {
        // The process may die meanwhile, and its shutdown then never ends.
        select(pin!(agent.shutdown()), pin!(run.world.sleep(Duration::from_secs(5)))).await;
        node.kill();
    }
}

fn rot(run: &Run, node: &Node) {
    if !run.seen.lock().unwrap().allowed_gaps.contains(&GapCause::Damaged) {
        return;
    }
    let (mut files, cursors): (Vec<_>, Vec<_>) = node
        .disk
        .files()
        .into_iter()
        .partition(|path| path.extension().is_some_and(|it| it == "seg"));
    files.truncate(files.len().saturating_sub(SEGMENTS_SPARED));
    if run.world.percent(30) && !cursors.is_empty() {
        run.cursor_rotted.store(true, Relaxed);
        files = cursors;
    }
    if !files.is_empty() {
        node.disk.edit(&run.world.choose(&files), |bytes| {
            let at = (run.world.pick(..=bytes.len() as u64) >> run.world.pick(..6)) as usize;
            match run.world.pick(..4) {
                0 => bytes.truncate(at),
                1 => bytes.iter_mut().skip(at).take(512).for_each(|byte| *byte = 0),
                _ => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= 4),
            }
        });
    }
}
