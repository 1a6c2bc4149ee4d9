//! The `ackline` command.

fn main() -> std::process::ExitCode {
    ackline::cli::main()
}

/// Before `main`, Rust replaces a closed standard output with a writable /dev/null, so a consumer
/// would commit records that nobody got. This runs earlier, and puts an unwritable one there.
#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "nothing else runs before Rust's runtime")]
#[unsafe(link_section = ".init_array")]
#[used]
static KEEP_OUTPUT_CLOSED: extern "C" fn() = {
    extern "C" fn run() {
        // SAFETY: there is one thread, the path is a C string, and nobody owns a closed descriptor.
        unsafe {
            if libc::fcntl(libc::STDOUT_FILENO, libc::F_GETFD) == -1 {
                libc::dup2(libc::open(c"/dev/null".as_ptr(), libc::O_RDONLY), libc::STDOUT_FILENO);
            }
        }
    }
    run
};
