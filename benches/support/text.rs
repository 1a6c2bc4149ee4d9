//! The lines that a benchmark sends.

#[path = "../../tests/support/logs.rs"]
mod made_up;

use std::fs;

/// The `*.log` files of the folder that the first argument names, or else some lines like theirs.
pub(crate) fn logs() -> Vec<u8> {
    let Some(folder) = std::env::args().skip(1).find(|argument| argument != "--bench") else {
        return made_up::lines(1)
            .take(32_000)
            .flat_map(|line| (line + "\n").into_bytes())
            .collect();
    };
    let mut paths = Vec::from_iter(fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()));
    paths.retain(|path| path.extension().is_some_and(|it| it == "log"));
    paths.sort();
    let read = |path| {
        fs::read_to_string(path).unwrap().lines().fold(String::new(), |all, line| all + line + "\n")
    };
    paths.iter().map(read).collect::<String>().into()
}
