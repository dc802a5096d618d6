//! Power cuts under a real file system, on a loop device over a drive with a volatile cache.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use fastrand::Rng;
use fuser::{BackgroundSession, Config};
use rustix::process::{Pid, geteuid};

use super::device::Drive;
use super::driver::{Storage, drive};
use super::{SetupError, TestFolder, Worker};
use crate::crashtest::{Plan, Report};
use crate::fs::At;

/// The file system to cut the power under.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// ext4, with its default journal.
    Ext4,
    /// xfs.
    Xfs,
}

impl Format {
    fn name(self) -> &'static str {
        match self {
            Self::Ext4 => "ext4",
            Self::Xfs => "xfs",
        }
    }

    /// xfs cannot always replay its journal over a torn block of a directory, and then refuses to mount.
    fn survives_torn_blocks(self) -> bool {
        self == Self::Ext4
    }

    fn mkfs(self) -> Command {
        let mut command = Command::new(format!("mkfs.{}", self.name()));
        match self {
            Self::Ext4 => command.args(["-q", "-b", "4096", "-E", "nodiscard,lazy_itable_init=0"]),
            Self::Xfs => command.args(["-q", "-K"]),
        };
        command
    }
}

/// Cuts the power under a worker again and again. It uses a drive of its own, in memory, and no real disk.
pub fn power_cut(format: Format, worker: &Worker, plan: &Plan) -> Result<Report, SetupError> {
    check_machine()?;
    let folder = TestFolder::create(&std::env::temp_dir())?;
    let (device, mount_point) = (folder.path().join("drive"), folder.path().join("mount"));
    fs::write(&device, []).at("create", &device)?;
    fs::create_dir(&mount_point).at("create", &mount_point)?;
    let blank = Drive::blank(plan.seed, format.survives_torn_blocks()).at("prepare", &device)?;
    let mut machine = Machine { drive: blank, format, device, mount_point, session: None, mounted: false };
    machine.attach()?;
    run(format.mkfs().arg(&machine.device))?;
    machine.shut_down()?;
    let report = drive(&mut machine, worker, plan)?;
    folder.finish(false)?;
    Ok(report)
}

fn check_machine() -> Result<(), SetupError> {
    if !geteuid().is_root() {
        return Err(SetupError::Lacks("root, to mount a file system; run this with sudo".into()));
    }
    for (what, module, device) in
        [("FUSE", "fuse", "/dev/fuse"), ("loop devices", "loop", "/dev/loop-control")]
    {
        fs::File::options().read(true).write(true).open(device).map_err(|error| {
            let advice = format!("run `modprobe {module}`, or give the container that device");
            SetupError::Lacks(format!("{what}, and {device} cannot be opened: {error}; {advice}"))
        })?;
    }
    Ok(())
}

fn run(command: &mut Command) -> Result<(), SetupError> {
    let program = command.get_program().to_string_lossy().into_owned();
    // In a group of its own, so that Ctrl-C cannot stop an unmount half way.
    let output = match command.process_group(0).output() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Err(SetupError::Lacks(format!("`{program}`, which is not on the PATH; install it")));
        }
        other => other.at("run", Path::new(&program))?,
    };
    let message = String::from_utf8_lossy(&output.stderr).trim().to_owned();
    if output.status.success() { Ok(()) } else { Err(SetupError::Program { program, message }) }
}

/// This process serves the drive, so it never touches the mounted files: killed in such a call, it would hang.
struct Machine {
    drive: Drive,
    format: Format,
    device: PathBuf,
    mount_point: PathBuf,
    session: Option<BackgroundSession>,
    mounted: bool,
}

impl Machine {
    /// Each boot gets a new FUSE mount, so that nothing the kernel cached outlives the cut.
    fn attach(&mut self) -> Result<(), SetupError> {
        self.drive.restore_power().at("prepare", &self.device)?;
        let session = fuser::spawn_mount(self.drive.clone(), &self.device, &Config::default());
        let refused = |error| SetupError::Lacks(format!("the right to mount FUSE, which failed: {error}"));
        self.session = Some(session.map_err(refused)?);
        Ok(())
    }
}

impl Storage for Machine {
    fn boot(&mut self) -> Result<PathBuf, SetupError> {
        self.attach()?;
        let options = ["-n", "-o", "loop", "-t", self.format.name()];
        run(Command::new("mount").args(options).arg(&self.device).arg(&self.mount_point))?;
        self.mounted = true;
        Ok(self.mount_point.clone())
    }

    fn crash_soon(&mut self, worker: &mut Child, rng: &mut Rng) -> io::Result<()> {
        self.drive.cut_power_after(rng.u64(..16), Pid::from_child(worker));
        Ok(())
    }

    fn forget_worker(&mut self) {
        self.drive.cancel_cut();
    }

    fn shut_down(&mut self) -> Result<(), SetupError> {
        if self.mounted {
            let unmount = |options: &str| run(Command::new("umount").arg(options).arg(&self.mount_point));
            // Something else may have a file open there.
            unmount("-nc").or_else(|_| unmount("-ncl"))?;
            self.mounted = false;
        }
        Ok(self
            .session
            .take()
            .map_or(Ok(()), BackgroundSession::umount_and_join)
            .at("unmount", &self.device)?)
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if let Err(error) = self.shut_down() {
            crate::cli::print_error(format_args!("{error}; unmount {} by hand", self.mount_point.display()));
        }
    }
}
