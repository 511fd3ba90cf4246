//! How often a very small model solves a small task with the core tools.
//!
//! Do not tune the prompt or the tools' descriptions on these tasks, or the rates will say nothing about other tasks.

use crate::harness::{Server, Site, stdout};
use crate::report::{row, verdict};

const FOLDERS: [&str; 7] = [
    "app",
    "my project",
    "x9-Qz_7f3a",
    "données",
    "src",
    "Work/client.v2/api-server",
    "2026-notes",
];

/// A script that prepares the folder, the message, and a script that checks the result. The answer is in `$ANSWER`.
type Task = [&'static str; 3];

const ONE_STEP: [Task; 20] = [
    [
        "echo 'The door code is 4821.' > access.txt",
        "Read access.txt. What is the door code?",
        "echo \"$ANSWER\" | grep 4821",
    ],
    [
        "echo 'Owner: Marisol' > OWNERS",
        "Who is named in the file OWNERS?",
        "echo \"$ANSWER\" | grep Marisol",
    ],
    [
        "mkdir etc; echo 'timeout = 95' > etc/server.conf",
        "Look in etc/server.conf and give me the timeout",
        "echo \"$ANSWER\" | grep 95",
    ],
    [
        "echo 'The meeting is in Lisbon.' > plan.md",
        "According to plan.md, where is the meeting?",
        "echo \"$ANSWER\" | grep Lisbon",
    ],
    [
        "echo '{\"version\": \"7.3.1\"}' > package.json",
        "check package.json for the version",
        "echo \"$ANSWER\" | grep 7.3.1",
    ],
    ["", "Write Good morning into greeting.txt", "grep 'Good morning' greeting.txt"],
    ["", "Create a file named status.log that contains: all clear", "grep 'all clear' status.log"],
    ["", "I need a .gitignore with the line node_modules", "grep node_modules .gitignore"],
    ["", "Put the number 42 in out/answer.txt", "grep 42 out/answer.txt"],
    ["", "create LICENSE with the content MIT", "grep MIT LICENSE"],
    [
        "echo 'echo 17 passed' > tests.sh",
        "Run sh tests.sh and report the result",
        "echo \"$ANSWER\" | grep 17",
    ],
    ["", "Run mkdir build", "test -d build"],
    ["touch old.tmp", "Delete old.tmp", "! test -e old.tmp"],
    ["echo a > draft.txt", "Rename draft.txt to final.txt", "test -e final.txt -a ! -e draft.txt"],
    ["touch walrus.csv", "Which files are here?", "echo \"$ANSWER\" | grep walrus"],
    ["echo 'retries = 3' > net.ini", "In net.ini, change 3 to 5", "grep -x 'retries = 5' net.ini"],
    [
        "echo 'host: staging' > deploy.yml",
        "Replace staging with production in deploy.yml",
        "grep -x 'host: production' deploy.yml",
    ],
    [
        "echo 'We recieve mail.' > faq.md",
        "faq.md has recieve. Correct it to receive",
        "grep -x 'We receive mail.' faq.md",
    ],
    [
        "echo 'def old_name(): pass' > lib.py",
        "Rename old_name to new_name in lib.py",
        "grep -x 'def new_name(): pass' lib.py",
    ],
    [
        "echo 'theme=light' > prefs.txt",
        "Edit prefs.txt so that light becomes dark",
        "grep -x theme=dark prefs.txt",
    ],
];

const TWO_STEPS: [Task; 4] = [
    [
        "echo otter > pet.txt",
        "Read pet.txt, then write the same word to copy.txt",
        "grep otter copy.txt",
    ],
    [
        "",
        "Write echo 73 to job.sh, then run it with sh",
        "grep 73 job.sh && $TOOLGATE log | grep exec",
    ],
    [
        "echo 'See key.txt' > start.txt; echo 'The key is 6604.' > key.txt",
        "Read start.txt, follow it, and tell me the key",
        "echo \"$ANSWER\" | grep 6604",
    ],
    [
        "echo 'exit 1' > ci.sh",
        "Change 1 to 0 in ci.sh, then run sh ci.sh",
        "grep -x 'exit 0' ci.sh && $TOOLGATE log | grep exec",
    ],
];

pub(crate) fn all() {
    let (site, file) =
        (Site::new(), std::env::var("TEST_MODEL").expect("TEST_MODEL names a GGUF file"));
    let mut command = site.toolgate(&["serve", "--port=0", "-m", &file]);
    command.args(["--", "-c", "4096", "-np", "1", "--temp", "0", "-n", "120"]);
    let model = Server::start(&site, command);
    for (name, tasks, target) in
        [("Tasks of one step", &ONE_STEP[..], Some(80)), ("Tasks of two steps", &TWO_STEPS, None)]
    {
        let solved = tasks
            .iter()
            .zip(FOLDERS.iter().cycle())
            .filter(|(task, folder)| solves(&model, task, folder))
            .count();
        let percent = 100 * solved / tasks.len();
        let target = target
            .map(|least| verdict(&format!("≥ {least}%"), percent >= least))
            .unwrap_or_default();
        row([
            name,
            &format!("{solved} of {}", tasks.len()),
            "",
            "",
            &format!("{percent}%"),
            &target,
        ]);
    }
}

fn solves(model: &Server, [prepare, message, check]: &Task, folder: &str) -> bool {
    let home = Site::new();
    home.sh(&format!("mkdir -p ~/'{folder}'"));
    let site = home.at(&format!("~/{folder}"));
    site.sh(prepare);
    let flags =
        ["--yes", "--max-turns=5", "--tools=read,write,patch,exec", "--model-url", &model.url];
    let answer = stdout(&site.toolgate(&["chat", "-p", message]).args(flags).output().unwrap());
    let mut checking = site.program("sh");
    checking
        .args(["-c", check])
        .env("ANSWER", answer)
        .env("TOOLGATE", site.toolgate(&[]).get_program());
    checking.output().unwrap().status.success()
}
