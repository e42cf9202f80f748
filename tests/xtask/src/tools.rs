//! Fetches the full tier's broker, judges and Debezium into the target directory, once per pinned version.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use anyhow::Result;
use rowtide_rig::debezium::DEBEZIUM_VARIABLE;
use rowtide_rig::kafka::JARS_VARIABLE;

use crate::cache::cached_for;
use crate::child::{self, workspace};
use crate::release::{self, RELEASE_1_VARIABLE};

/// Names the Python that has the judges' packages.
pub const PYTHON_VARIABLE: &str = "ROWTIDE_TEST_PYTHON";

pub fn print() -> Result<()> {
    println!("{JARS_VARIABLE}={}", kafka_jars()?.display());
    println!("{PYTHON_VARIABLE}={}", python()?.display());
    println!("{DEBEZIUM_VARIABLE}={}", debezium()?.display());
    println!("{RELEASE_1_VARIABLE}={}", release::first()?.display());
    Ok(())
}

pub fn kafka_jars() -> Result<PathBuf> {
    cached("kafka", "tests/xtask/kafka.pom.xml", |pom, folder| {
        child::run(
            Command::new("mvn")
                .args(["--batch-mode", "--quiet", "--file"])
                .arg(pom)
                .args([
                    "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies",
                    "-DincludeScope=runtime",
                ])
                .arg(format!("-DoutputDirectory={}", folder.display()))
                .stdout(io::stderr()),
        )
    })
}

pub fn python() -> Result<PathBuf> {
    let environment = cached(
        "judges",
        "tests/judges/requirements.txt",
        |requirements, folder| {
            child::run(
                Command::new("python3")
                    .args(["-m", "venv"])
                    .arg(folder)
                    .stdout(io::stderr()),
            )?;
            let mut pip = Command::new(folder.join("bin/python"));
            child::run(
                pip.args(["-m", "pip", "install", "--quiet", "--requirement"])
                    .arg(requirements)
                    .stdout(io::stderr()),
            )
        },
    )?;
    Ok(environment.join("bin/python"))
}

/// A folder with Debezium's jars, and the classes of `tests/debezium` in `classes`.
pub fn debezium() -> Result<PathBuf> {
    let folder = cached("debezium", "tests/debezium/jars.toml", |pins, folder| {
        let mut fetch = Command::new(python()?);
        fetch.arg(workspace().join("tests/judges/fetch_debezium.py"));
        child::run(fetch.arg(pins).arg(folder).stdout(io::stderr()))
    })?;
    let mut javac = Command::new("javac");
    javac
        .current_dir(workspace().join("tests/debezium"))
        .args(["-Xlint:all", "-Werror", "-proc:none", "-cp"])
        .arg(folder.join("*"))
        .arg("-d")
        .arg(folder.join("classes"))
        .args(["Worker.java", "ReadTopics.java"]);
    child::run(&mut javac)?;
    Ok(folder)
}

/// As [`cached_for`], with the versions that the file `pins` names.
fn cached(
    name: &str,
    pins: &str,
    fill: impl FnOnce(&Path, &Path) -> Result<()>,
) -> Result<PathBuf> {
    let pins = workspace().join(pins);
    cached_for(name, &fs::read(&pins)?, |folder| fill(&pins, folder))
}
