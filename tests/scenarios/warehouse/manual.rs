//! The walk-through in `docs/warehouse.md`, and the sample configuration.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use rowtide_rig::{Process, postgres};

use super::site::Site;

const MANUAL: &str = include_str!("../../../docs/warehouse.md");

/// The rig's servers as variables, which override those that a file names.
fn servers(site: &Site) -> Vec<(String, String)> {
    let mut variables = site.rig.config().to_environment();
    variables.extend(site.loader([]).to_environment());
    variables
}

#[test]
#[ignore = "needs PostgreSQL: run `cargo xtask test`"]
fn the_walk_through_gives_the_output_that_it_shows() {
    let site = Site::postgres();
    let section = MANUAL.split("\n## ").nth(1).unwrap();
    let rowtide = site.rig.command();
    let folder = rowtide.get_current_dir().unwrap();
    let psql = site.database().psql();
    let programs =
        [&rowtide, &psql].map(|command| Path::new(command.get_program()).with_file_name(""));
    let inherited = env::var_os("PATH").unwrap();
    let path = env::join_paths(programs.into_iter().chain(env::split_paths(&inherited))).unwrap();
    let lines = |text: &str| {
        text.trim_end()
            .lines()
            .map(|l| l.trim_end().to_owned())
            .collect::<Vec<_>>()
    };

    let mut commands = 0;
    for block in section.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("toml", text) => fs::write(folder.join("hr.toml"), text).unwrap(),
            ("sql", text) => {
                let text = text.replace(" HR ", &format!(" {} ", site.rig.server.login.database));
                text.lines()
                    .for_each(|statement| site.rig.sql.exec(statement));
            }
            (_, session) => {
                for step in session.split("$ ").skip(1) {
                    let (line, shown) = step.split_once('\n').unwrap();
                    let mut shell = Command::new("sh");
                    shell
                        .args(["-c", line])
                        .current_dir(folder)
                        .env("PATH", &path);
                    shell.envs(servers(&site)).env("DW", site.database().url());
                    shell.env("PGPASSWORD", postgres::PASSWORD);
                    let run = Process::spawn(line, &mut shell).finish().expect_code(0);
                    assert_eq!(lines(&run.stdout), lines(shown), "{line}");
                    commands += 1;
                }
            }
        }
    }
    assert_eq!(commands, MANUAL.matches("\n$ ").count());
}

#[test]
fn the_sample_configuration_loads_its_tables() {
    let site = Site::sqlserver();
    site.rig
        .sql
        .create_captured("dbo.Emp", "id int PRIMARY KEY");
    site.publish(
        &site.rig.config().table("dbo.Emp"),
        "INSERT INTO dbo.Emp VALUES (1)",
    );
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("config/warehouse.toml");
    let mut load = site.rig.command();
    load.args(["load", "--once", "--config"])
        .arg(sample)
        .envs(servers(&site));

    site.rig.spawn_command(&mut load).finish().expect_code(0);

    assert_eq!(site.count("dw.dim_emp"), 1);
    assert!(site.count("stage.emp_changes") >= 1);
}
