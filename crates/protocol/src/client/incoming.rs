//! What the driver reports: socket messages, HTTP responses, lost transports and the application's capabilities.

use alloc::{format, string::String};

use super::{
    Client, Document, Output,
    document::decoded,
    follower::Receipt,
    jobs::{Job, SHORT_POLL_MS, Stage, Work},
    link::{Fate, Transport},
    map::Map,
    producer::Produced,
};
use crate::{Code, Error, Generation, Result, RunId};

/// Past this many runs the client forgets their generations, and learns each again from its next write.
const KNOWN_GENERATIONS: usize = 4096;

pub struct Response<D> {
    pub status: u16,
    /// The `Retry-After` header, where it is a number.
    pub retry_after_seconds: Option<u32>,
    /// `None` if the body is not JSON.
    pub body: Option<D>,
    pub body_bytes: usize,
}

impl<D: Document> Response<D> {
    fn into_result(self) -> Result<D> {
        if self.status == 200 {
            return decoded(self.body);
        }
        // Without an error of ours, the answer is a proxy's.
        Err(self.body.and_then(|body| body.field("error")?.decode()).unwrap_or_else(|| {
            let code = match self.status {
                401 => Code::Unauthorized,
                413 => Code::FrameTooLarge,
                429 => Code::Backpressure,
                408 | 500.. => Code::TransportFailed,
                _ => Code::DecodeFailed,
            };
            let retry_after_ms = self.retry_after_seconds.map(|seconds| seconds.saturating_mul(1000));
            Error {
                retry_after_ms,
                ..Error::new(code, format!("HTTP {} from something that is not Wakeline", self.status))
            }
        }))
    }
}

impl<D: Document> Client<D> {
    /// The application's answer to [`Output::AskCapability`]. After a passing error it is asked again.
    pub fn handle_capability(&mut self, now_ms: u64, job: Option<u32>, answer: Result<String>) {
        match (job, answer) {
            _ if self.is_closed => return,
            (None, Ok(text)) => self.link.handle_capability(now_ms, text, &mut self.out),
            (None, Err(error)) => {
                if let Fate::Fail(error) = self.link.handle_no_capability(now_ms, error, &mut self.out) {
                    self.fail_all(&error);
                }
            }
            (Some(id), answer) => self.handle_branch_capability(now_ms, id, answer),
        }
        self.requeue_all(&|job| job.stage == Stage::AwaitingCapability);
    }

    pub fn handle_socket_open(&mut self, socket: u32) {
        if self.link.is_socket(socket) {
            self.link.send_hello(&mut self.out);
        }
    }

    pub fn handle_socket_closed(&mut self, now_ms: u64, socket: u32) {
        if self.link.is_socket(socket) {
            self.lose(now_ms, Transport::WebSocket, Error::new(Code::TransportFailed, "the connection was lost"));
        }
    }

    /// A message from the socket; `None` if it is not JSON.
    pub fn handle_message(&mut self, now_ms: u64, socket: u32, message: Option<D>, bytes: usize) {
        if self.link.is_socket(socket) {
            self.link.handle_heard(now_ms);
            if let Err(error) = decoded(message).and_then(|message| self.read_message(now_ms, message, bytes)) {
                self.lose(now_ms, Transport::WebSocket, error);
            }
        }
    }

    /// The outcome of [`Output::Fetch`]: a response, or why there is none.
    pub fn handle_response(&mut self, now_ms: u64, fetch: u32, response: core::result::Result<Response<D>, String>) {
        let bytes = response.as_ref().map_or(0, |response| response.body_bytes);
        let result = response.map_err(|why| Error::new(Code::TransportFailed, why)).and_then(Response::into_result);
        if self.link.is_greeting(fetch) {
            match result.and_then(|info| decoded(info.decode())) {
                Ok(info) => self.link.handle_ready(now_ms, Transport::Polling, info, &mut self.out),
                Err(error) => self.lose(now_ms, Transport::Polling, error),
            }
        } else if let Some(&job) = self.requests.get(&fetch) {
            match result {
                // With a socket, the link is well enough, and it is the job alone that backs off.
                Err(error)
                    if error.code == Code::TransportFailed && self.link.transport() != Some(Transport::WebSocket) =>
                {
                    self.settle(job);
                    self.requeue(job);
                    self.lose(now_ms, Transport::Polling, error);
                }
                result => self.handle_answer(now_ms, job, result, bytes),
            }
        }
    }

    /// Acts on one message. An error is the end of the socket.
    fn read_message(&mut self, now_ms: u64, message: D, bytes: usize) -> Result<()> {
        let kind: String = decoded(message.field("type").and_then(|kind| kind.decode()))?;
        let id = message.field("id").and_then(|id| id.decode());
        let job_in = |wire: &Map<u32, u32>| id.and_then(|id| wire.get(&id)).copied();
        let error = || decoded(message.field("error").and_then(|error| error.decode())).unwrap_or_else(|error| error);
        match (kind.as_str(), job_in(&self.streams), job_in(&self.requests)) {
            ("ready", ..) => {
                if self.link.transport() != Some(Transport::WebSocket) {
                    self.last_stream = 0;
                }
                self.link.handle_ready(now_ms, Transport::WebSocket, decoded(message.decode())?, &mut self.out);
                self.restart_polls();
            }
            ("refused", ..) => return Err(error()),
            ("frame", Some(job), _) => self.handle_frame(now_ms, job, message, Receipt { bytes, stream: id }),
            ("caughtUp", Some(id), _) => {
                if let Some(Job { work: Work::Follow(subscription), standing, .. }) = self.jobs.get_mut(&id) {
                    standing.handle_success();
                    subscription.handle_caught_up(id, &mut self.out);
                }
            }
            ("ended", Some(job), _) => {
                self.settle(job);
                if message.field("error").is_some() {
                    self.handle_job_error(now_ms, job, error())
                } else {
                    self.finish_following(job)
                }
            }
            ("runRefused", Some(id), _) => {
                let Some(subscription) = self.jobs.get_mut(&id).and_then(Job::subscription) else { return Ok(()) };
                if let Err(error) = decoded(message.decode())
                    .and_then(|refusal| subscription.handle_refusal(id, refusal, &mut self.out))
                {
                    self.fail(id, error);
                }
            }
            ("reply", _, Some(job)) => {
                self.handle_answer(now_ms, job, message.field("result").ok_or_else(error), bytes)
            }
            _ => {}
        }
        Ok(())
    }

    fn handle_frame(&mut self, now_ms: u64, id: u32, frame: D, receipt: Receipt) {
        let Some(subscription) = self.jobs.get_mut(&id).and_then(Job::subscription) else { return };
        match subscription.handle_frame(id, frame, receipt, &self.link) {
            Ok(entries) => {
                self.out.extend(entries);
                self.handle_success(id);
                self.release(now_ms, id);
            }
            Err(error) => self.fail(id, error),
        }
    }

    fn handle_answer(&mut self, now_ms: u64, id: u32, answer: Result<D>, bytes: usize) {
        self.settle(id);
        let answer = answer.or_else(|refusal| {
            let lost = match self.jobs.get(&id).filter(|job| job.attempts > 1).map(|job| &job.work) {
                Some(Work::Call(call)) => call.lost_answer(&refusal),
                Some(Work::Produce(producer)) => producer.lost_answer(&refusal),
                _ => None,
            };
            lost.and_then(|text| D::parse(&text)).ok_or(refusal)
        });
        if let Err(error) = answer.and_then(|result| self.take_result(now_ms, id, result, bytes)) {
            self.handle_job_error(now_ms, id, error);
        }
    }

    fn take_result(&mut self, now_ms: u64, id: u32, result: D, bytes: usize) -> Result<()> {
        self.handle_success(id);
        let generation = || decoded(result.field("generation").and_then(|generation| generation.decode()));
        match self.jobs.get_mut(&id).map(|job| &mut job.work) {
            None => return Ok(()),
            Some(Work::Call(call)) => {
                call.check_result(&result, bytes, &self.link.limits)?;
                if let Some(run_id) = call.written_run() {
                    learn(&mut self.generations, run_id, generation()?);
                }
            }
            Some(Work::Produce(producer)) => {
                let generation = generation()?;
                learn(&mut self.generations, producer.run_id.clone(), generation);
                if let Produced::Entries(entries) = producer.handle_answer(now_ms, generation) {
                    self.out.push_back(Output::Acknowledged { job: id, entries });
                    self.requeue(id);
                    return Ok(());
                }
            }
            Some(Work::Follow(subscription)) => {
                if subscription.handle_page(id, result, bytes, &self.link, &mut self.out)? {
                    self.finish_following(id);
                } else if subscription.is_at_tail
                    && self.subscriptions > self.held_polls
                    && self.link.transport() == Some(Transport::Polling)
                {
                    self.set_stage(id, Stage::Resting { until_ms: now_ms + SHORT_POLL_MS });
                }
                self.release(now_ms, id);
                return Ok(());
            }
        }
        self.jobs.remove(&id);
        self.out.push_back(Output::Answered { job: id, result });
        Ok(())
    }

    fn finish_following(&mut self, id: u32) {
        self.set_stage(id, Stage::Ended);
        self.out.push_back(Output::Finished { job: id });
    }

    fn handle_success(&mut self, id: u32) {
        self.link.handle_useful();
        if let Some(job) = self.jobs.get_mut(&id) {
            job.standing.handle_success();
            job.backoff.reset();
            job.attempts = 0;
        }
    }

    fn handle_branch_capability(&mut self, now_ms: u64, id: u32, answer: Result<String>) {
        let Some(Job { branch: Some(branch), stage, .. }) = self.jobs.get_mut(&id) else { return };
        match answer {
            _ if *stage == Stage::Ended => {}
            // A stream holds the branch capability that it began with, so it starts again from its cursors.
            Ok(text) => {
                let is_new = branch.handle_answer(now_ms, self.link.server_now_ms(now_ms), &text);
                if is_new && matches!(stage, Stage::Streaming { .. }) {
                    self.requeue(id);
                }
            }
            Err(error) if error.code.is_passing() => branch.handle_failure(now_ms, &mut self.link.jitter),
            Err(error) => self.fail(id, error),
        }
        self.watch_deadline(id);
    }
}

fn learn(generations: &mut Map<RunId, Generation>, run_id: RunId, generation: Generation) {
    if generations.len() > KNOWN_GENERATIONS {
        *generations = Map::default();
    }
    // Answers may arrive in any order.
    let known = generations.get(&run_id).copied().unwrap_or_default();
    generations.insert(run_id, generation.max(known));
}
