//! Completions.

use std::process::Command;

use crate::assert_has;
use crate::process::{ackline, failed, run, succeeded};

fn completions(shell: &str) -> std::process::Output {
    run(ackline(&std::env::temp_dir()).args(["completions", shell]), b"")
}

#[test]
fn every_shell_gets_a_script_with_the_commands_and_flags() {
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let script = succeeded(completions(shell));
        ["agent", "send", "consumer", "tls-client-ca"]
            .iter()
            .for_each(|word| assert_has(&script, word));
    }
    assert_has(&failed(completions("csh")), "possible values: bash");
}

#[test]
fn bash_completes_commands_flags_and_values() {
    let script = succeeded(completions("bash"));
    for (words, expected) in [
        ("ackline ag", "agent\n"),
        ("ackline agent --tls-cl", "--tls-client-ca\n"),
        ("ackline read --transport t", "tonic\n"),
    ] {
        let press_tab = format!(
            "{script}\nCOMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))\n\
             _ackline ackline \"${{COMP_WORDS[COMP_CWORD]}}\" \"${{COMP_WORDS[COMP_CWORD-1]}}\"\n\
             echo \"${{COMPREPLY[@]}}\"\n"
        );
        assert_eq!(succeeded(run(&mut Command::new("bash"), press_tab.as_bytes())), expected);
    }
}
