//! Text that looks like a service's log, and compresses about as well.

const PATHS: [&str; 4] = ["/api/v1/orders", "/api/v1/users/me", "/static/app.js", "/healthz"];
const LEVELS: [&str; 4] = ["INFO", "INFO", "INFO", "WARN"];

/// The same lines for the same seed, of about 140 bytes each.
pub(crate) fn lines(seed: u64) -> impl Iterator<Item = String> {
    let (mut random, mut millis) = (fastrand::Rng::with_seed(seed), 0u64);
    std::iter::repeat_with(move || {
        millis += random.u64(..40);
        let (minute, second) = (millis / 60_000 % 60, millis / 1000 % 60);
        let time = format!("2030-01-01 14:{minute:02}:{second:02},{:03}", millis % 1000);
        let (level, worker) = (LEVELS[random.usize(..4)], random.u8(..4));
        let event = match random.u8(..8) {
            0 => {
                format!("pool.Connections: released connection {} to the primary", random.u8(..64))
            }
            1 => format!("cache.Sweeper: evicted {} entries that had expired", random.u8(..)),
            _ => format!(
                "http.Access: GET {} from 10.0.3.{} answered with status 200 in {} ms",
                PATHS[random.usize(..4)],
                random.u8(..16),
                random.u8(..30)
            ),
        };
        format!("{time} {level} [request-worker-{worker}] com.example.shop.{event}")
    })
}
