//! `cargo xtask image`: builds the container image, and tries it as an operator would.
//!
//! buildah's chroot isolation needs no engine, and shares the host's network and process ids.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rowtide_rig::kafka::View;
use rowtide_rig::wait::wait_until;
use rowtide_rig::{Process, Rig};
use serde_json::Value;

use crate::child::{self, workspace};

const BYTES_MAX: u64 = 50_000_000;
/// What container engines allow between SIGTERM and SIGKILL.
const STOP_TIME_MAX: Duration = Duration::from_secs(10);
const TABLE: &str = "dbo.t";

#[derive(clap::Args)]
pub struct Options {
    /// The base to compile on.
    #[arg(long, default_value = "docker.io/library/rust:1.95-bookworm")]
    build_image: String,
    /// The base of the image.
    #[arg(long, default_value = "docker.io/library/debian:bookworm-slim")]
    runtime_image: String,
    #[arg(long, default_value = "localhost/rowtide")]
    tag: String,
    /// Tries the image that has the tag already.
    #[arg(long)]
    no_build: bool,
}

pub fn run(options: &Options) -> Result<()> {
    if !options.no_build {
        child::run(
            // The default format has no place for a health check.
            buildah(&["build", "--isolation", "chroot", "--format", "docker"])
                .arg(format!("--build-arg=BUILD_IMAGE={}", options.build_image))
                .arg(format!(
                    "--build-arg=RUNTIME_IMAGE={}",
                    options.runtime_image
                ))
                .args(["--file", "docker/Dockerfile", "--tag", &options.tag, "."]),
        )?;
    }
    let image = inspect(&options.tag)?;
    let bytes = bytes_added(&image, &inspect(&options.runtime_image)?)?;
    println!("The image adds {:.1} MB to its base", bytes as f64 / 1e6);
    ensure!(bytes < BYTES_MAX, "the image is too large");

    let name = output(&["from", "--pull-never", &options.tag])?;
    smoke_test(&Container(name), &image["Docker"]["config"])
}

fn buildah(arguments: &[&str]) -> Command {
    let mut command = Command::new("buildah");
    command
        .current_dir(workspace())
        .args(["--storage-driver", "vfs"])
        .args(arguments);
    command
}

fn output(arguments: &[&str]) -> Result<String> {
    let ended = buildah(arguments).output().context("cannot run buildah")?;
    let complaint = String::from_utf8_lossy(&ended.stderr);
    ensure!(ended.status.success(), "buildah {arguments:?}: {complaint}");
    Ok(String::from_utf8(ended.stdout)?.trim().to_owned())
}

fn inspect(image: &str) -> Result<Value> {
    Ok(serde_json::from_str(&output(&[
        "inspect", "--type", "image", image,
    ])?)?)
}

/// The size of the layers above the base's, which buildah stores uncompressed.
fn bytes_added(image: &Value, base: &Value) -> Result<u64> {
    let layers = |image: &Value| -> Result<Vec<Value>> {
        let manifest = image["Manifest"].as_str().context("no manifest")?;
        let mut manifest: Value = serde_json::from_str(manifest)?;
        Ok(serde_json::from_value(manifest["layers"].take())?)
    };
    let own = layers(image)?.into_iter().skip(layers(base)?.len());
    let bytes = own.filter_map(|layer| layer["size"].as_u64()).sum();
    ensure!(bytes > 0, "the image has no layer of its own");
    Ok(bytes)
}

struct Container(String);

impl Container {
    fn start(&self, variables: &[(String, String)], command: &[String]) -> Process {
        let variables = variables
            .iter()
            .map(|(name, value)| format!("--env={name}={value}"));
        let mut run = buildah(&["run", "--isolation", "chroot"]);
        run.args(variables).args([&self.0, "--"]).args(command);
        Process::spawn(command.join(" "), &mut run)
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let _ = output(&["rm", &self.0]);
    }
}

/// Runs the image's own command and health check, as its own user, with no file.
fn smoke_test(container: &Container, image: &Value) -> Result<()> {
    let words = |list: &Value| serde_json::from_value::<Vec<String>>(list.clone());
    let command = [words(&image["Entrypoint"])?, words(&image["Cmd"])?].concat();
    let health_check = words(&image["Healthcheck"]["Test"]).context("no health check")?;

    let rig = Rig::start();
    rig.sql
        .create_captured(TABLE, "id int PRIMARY KEY, v varchar(9) NULL");
    rig.sql.exec("INSERT INTO dbo.t VALUES (1, 'a'), (2, 'b')");
    let config = rig.config().table(TABLE).set("http.listen", "127.0.0.1:0");
    let mut runner = container.start(&config.to_environment(), &command);
    let line = runner.wait_for_log(&["serving", "http://"]);
    let (_, address) = line.split_once("http://").context("no address")?;
    let (id, user) = innermost(runner.id())?;
    println!("It runs as user {user}");
    ensure!(user != 0, "it runs as root");

    let has = |count| rig.kafka.records(&rig.topic(TABLE), View::Committed).len() >= count;
    runner.wait_until("a position", || {
        !rig.checkpoints(TABLE, View::Committed).is_empty()
    });
    runner.wait_until("the load", || has(2));
    rig.sql.exec("UPDATE dbo.t SET v = 'c' WHERE id = 1");
    rig.sql.exec("INSERT INTO dbo.t VALUES (3, 'd')");
    rig.sql.exec("DELETE FROM dbo.t WHERE id = 2");
    runner.wait_until("three changes and a tombstone", || has(6));
    rig.assert_replays(TABLE);
    println!("It loaded a table, and streamed an update, an insert and a delete");

    let listen = [("ROWTIDE_HTTP__LISTEN".into(), address.trim().into())];
    // The first word is CMD.
    let ask = || container.start(&listen, &health_check[1..]).finish().code;
    wait_until("the health check to pass", || ask() == Some(0));

    let signalled = Instant::now();
    kill(id, Signal::SIGTERM)?;
    runner.finish().expect_code(0);
    let took = signalled.elapsed();
    println!("Its health check passed, and it exited 0 in {took:.1?} after SIGTERM");
    ensure!(took < STOP_TIME_MAX, "it took too long to stop");
    ensure!(
        ask() == Some(1),
        "the health check passes with no connector"
    );
    Ok(())
}

/// The process at the end of buildah's chain of children, and its user.
fn innermost(mut id: u32) -> Result<(Pid, u32)> {
    while let Some(child) = first_child(id)? {
        id = child;
    }
    let status = fs::read_to_string(format!("/proc/{id}/status"))?;
    let users = status.lines().find_map(|line| line.strip_prefix("Uid:"));
    let user = users.and_then(|users| users.split_whitespace().next());
    Ok((
        Pid::from_raw(id.cast_signed()),
        user.context("no user")?.parse()?,
    ))
}

fn first_child(id: u32) -> Result<Option<u32>> {
    Ok(
        fs::read_dir(format!("/proc/{id}/task"))?.find_map(|thread| {
            let children = fs::read_to_string(thread.ok()?.path().join("children")).ok()?;
            children.split_whitespace().next()?.parse().ok()
        }),
    )
}
