//! The `ackline` command.

fn main() -> std::process::ExitCode {
    ackline::cli::main()
}
