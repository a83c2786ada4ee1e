//! A capability that may be renewed: when to ask the application for a new one, and when a refusal is final.

use alloc::string::String;

use super::backoff::{Backoff, Jitter, RETRY_CAP_MS};
use crate::capability::Claims;

/// An application that has not answered by then is asked again.
const ANSWER_MS: u64 = 30_000;
const SOONEST_RENEWAL_MS: u64 = 100;

/// Where a capability comes from.
#[derive(Clone)]
pub enum Source {
    Fixed(String),
    /// From the application, through [`super::Output::AskCapability`].
    Asked,
}

pub struct Credential {
    text: String,
    /// Counts the application's answers; 0 before the first.
    edition: u32,
    is_renewable: bool,
    is_asking: bool,
    ask_at_ms: Option<u64>,
    backoff: Backoff,
}

impl Credential {
    pub fn new(source: Source) -> Self {
        let (text, is_renewable) = match source {
            Source::Fixed(text) => (presentable(&text), false),
            Source::Asked => (String::new(), true),
        };
        let (edition, ask_at_ms) = if is_renewable { (0, Some(0)) } else { (1, None) };
        Self { text, edition, is_renewable, is_asking: false, ask_at_ms, backoff: Backoff::default() }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        self.ask_at_ms
    }

    /// Whether to ask the application now.
    pub fn poll_ask(&mut self, now_ms: u64) -> bool {
        let is_due = self.ask_at_ms.is_some_and(|at_ms| at_ms <= now_ms);
        if is_due {
            (self.is_asking, self.ask_at_ms) = (true, Some(now_ms + ANSWER_MS));
        }
        is_due
    }

    /// Takes the application's answer, and says whether it differs from the last.
    pub fn handle_answer(&mut self, now_ms: u64, server_now_ms: u64, text: &str) -> bool {
        let text = presentable(text);
        let is_new = text != self.text;
        (self.text, self.edition, self.is_asking) = (text, self.edition + 1, false);
        self.backoff.reset();
        self.plan_renewal(now_ms, server_now_ms);
        is_new
    }

    /// The application could not answer, perhaps because it is offline too.
    pub fn handle_failure(&mut self, now_ms: u64, jitter: &mut Jitter) {
        (self.is_asking, self.ask_at_ms) = (false, Some(now_ms + self.backoff.next_delay_ms(RETRY_CAP_MS, jitter)));
    }

    /// If the application failed to answer, asks it again at once.
    pub fn hurry(&mut self) {
        if self.backoff.has_failed() && self.ask_at_ms.is_some() {
            self.ask_again();
        }
    }

    /// Stops asking, until [`Self::ask_again`].
    pub fn rest(&mut self) {
        (self.is_asking, self.ask_at_ms) = (false, None);
    }

    /// Renews with a fifth of the remaining lifetime to spare. One that seems dead already is left for the server to judge.
    pub fn plan_renewal(&mut self, now_ms: u64, server_now_ms: u64) {
        if self.is_renewable && !self.is_asking {
            let left_ms = Claims::peek(&self.text).and_then(|claims| claims.expires_at_ms.checked_sub(server_now_ms));
            self.ask_at_ms = left_ms.map(|left_ms| now_ms + (left_ms / 5 * 4).max(SOONEST_RENEWAL_MS));
        }
    }

    /// Asks at once, if there is anyone to ask. Returns the edition to wait for.
    pub fn ask_again(&mut self) -> u32 {
        if self.is_renewable && !self.is_asking {
            self.ask_at_ms = Some(0);
        }
        self.edition + u32::from(self.is_renewable)
    }
}

/// What one connection, call or subscription last presented: the client's capability, and perhaps a branch's.
#[derive(Default)]
pub struct Standing {
    presented: [u32; 2],
    awaited: [u32; 2],
    has_asked: bool,
}

impl Standing {
    /// Records that these are being presented, unless a newer one is awaited.
    pub fn try_present(&mut self, main: &Credential, branch: Option<&Credential>) -> bool {
        let held = editions(main, branch);
        let is_ready = held.iter().zip(self.awaited).all(|(&held, awaited)| held >= awaited.max(1));
        if is_ready {
            self.presented = held;
        }
        is_ready
    }

    pub fn handle_success(&mut self) {
        self.has_asked = false;
    }

    /// After `unauthorized`: whether to try again. The application is asked once; if its answer is refused too, that is final.
    pub fn retries_refusal(&mut self, main: &mut Credential, branch: Option<&mut Credential>) -> bool {
        if editions(main, branch.as_deref()) != self.presented {
            return true;
        }
        if self.has_asked || !(main.is_renewable || branch.as_ref().is_some_and(|branch| branch.is_renewable)) {
            return false;
        }
        self.start_over(main, branch);
        true
    }

    /// Waits for fresh answers from the application.
    pub fn start_over(&mut self, main: &mut Credential, branch: Option<&mut Credential>) {
        (self.has_asked, self.awaited) = (true, [main.ask_again(), branch.map_or(0, Credential::ask_again)]);
    }
}

/// A capability read from a file or a command's output ends in a line break. Other text that no header could carry is
/// no capability: it goes as none, for the server to refuse, and not as a request that fails to leave for ever.
fn presentable(text: &str) -> String {
    Some(text.trim_ascii()).filter(|text| text.bytes().all(|byte| byte.is_ascii_graphic())).unwrap_or("").into()
}

fn editions(main: &Credential, branch: Option<&Credential>) -> [u32; 2] {
    [main.edition, branch.map_or(1, |branch| branch.edition)]
}
