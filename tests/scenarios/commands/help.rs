//! Help and completions, which need no config.

use std::process::Command;

use rowtide_rig::Rig;

fn output(rig: &Rig, arguments: &[&str]) -> String {
    rig.spawn_command(rig.command().args(arguments))
        .finish()
        .expect_code(0)
        .stdout
}

#[test]
fn every_command_has_examples_that_parse() {
    let rig = Rig::start();
    let help = output(&rig, &["--help"]);
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands = listed.map_while(|line| line.split_whitespace().next());
    let commands: Vec<_> = commands.filter(|command| *command != "help").collect();
    assert!(commands.contains(&"check"), "{help}");

    for command in commands {
        let help = output(&rig, &[command, "--help"]);
        let (_, examples) = help.split_once("Examples:\n").expect(command);
        for example in examples.lines() {
            let (_, call) = example.split_once("rowtide ").expect(example);
            let call = call
                .split(['|', '>', ')'])
                .next()
                .unwrap()
                .replace('\'', "");
            // With no config, a call that parses gets no further than reading one.
            let ended = rig
                .spawn_command(rig.command().args(call.split_whitespace()))
                .finish();
            assert!(!ended.stderr.contains("--help"), "{example}\n{ended}");
        }
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let rig = Rig::start();
    let script = rig.file(output(&rig, &["completions", "bash"]));
    let complete = "source $0; COMP_WORDS=(rowtide check --off); COMP_CWORD=2; \
                    _rowtide rowtide --off check; echo ${COMPREPLY[@]}";

    let completed = Command::new("bash")
        .args(["-c", complete])
        .arg(script)
        .output()
        .unwrap();

    assert_eq!(String::from_utf8_lossy(&completed.stdout), "--offline\n");
}
