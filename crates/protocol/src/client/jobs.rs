//! Starting jobs, taking them back, and deciding what a failure means for one.

use alloc::{boxed::Box, string::String, vec::Vec};

use super::{
    Client, Document, Fetch, Output,
    backoff::{Backoff, RETRY_CAP_MS},
    call::{Call, Param},
    closed,
    credential::{Credential, Source, Standing},
    link::{Fate, Transport},
    producer::Producer,
    subscription::Subscription,
};
use crate::{
    Code, Error, Generation, Result, RunRefusal,
    requests::Bulk,
    socket::{ClientMessage, Id},
};

/// What a call counts as over HTTP, where each one takes a connection.
const FETCH_WEIGHT: usize = 16;
/// With more subscriptions than polls that may be held, each asks this often instead.
pub const SHORT_POLL_MS: u64 = 500;
/// The slowest upload that a fetch's deadline allows for.
const SLOWEST_BYTES_PER_MS: usize = 4;

pub struct Job {
    pub work: Work,
    pub stage: Stage,
    pub standing: Standing,
    pub branch: Option<Credential>,
    pub backoff: Backoff,
    /// How often it has been sent since it last succeeded.
    pub attempts: u32,
}

pub enum Work {
    Call(Call),
    Follow(Box<Subscription>),
    Produce(Box<Producer>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Queued,
    /// A producer with nothing to send, or a subscription whose consumer is behind.
    Idle,
    AwaitingCapability,
    Resting {
        until_ms: u64,
    },
    Streaming {
        stream: u32,
    },
    Calling {
        id: u32,
        weight: usize,
    },
    Fetching {
        id: u32,
        weight: usize,
        deadline_ms: u64,
    },
    /// A subscription that was refused or has finished, and still holds its progress.
    Ended,
}

impl Job {
    pub fn subscription(&mut self) -> Option<&mut Subscription> {
        match &mut self.work {
            Work::Follow(subscription) => Some(subscription),
            _ => None,
        }
    }

    fn is_poll(&self) -> bool {
        matches!((&self.work, self.stage), (Work::Follow(_), Stage::Fetching { .. }))
    }

    fn deadline_ms(&self) -> Option<u64> {
        let stage = match self.stage {
            Stage::Ended => return None,
            Stage::Resting { until_ms: at_ms } | Stage::Fetching { deadline_ms: at_ms, .. } => Some(at_ms),
            _ => None,
        };
        let own = match &self.work {
            Work::Follow(subscription) => subscription.credit_at_ms,
            Work::Produce(producer) if self.stage == Stage::Idle => producer.renew_at_ms(),
            _ => None,
        };
        [stage, own, self.branch.as_ref().and_then(Credential::deadline_ms)].into_iter().flatten().min()
    }
}

impl<D: Document> Client<D> {
    pub(super) fn add(&mut self, work: Work, branch: Option<Source>) -> Result<u32> {
        if self.is_closed {
            return Err(closed());
        }
        self.last_job += 1;
        let (id, branch) = (self.last_job, branch.map(Credential::new));
        self.jobs.insert(
            id,
            Job {
                work,
                stage: Stage::Idle,
                standing: Standing::default(),
                branch,
                backoff: Backoff::default(),
                attempts: 0,
            },
        );
        self.link.revive(&mut self.out);
        self.requeue(id);
        Ok(id)
    }

    /// Takes a job off the wire and puts it in the queue.
    pub(super) fn requeue(&mut self, id: u32) {
        if self.jobs.get(&id).is_some_and(|job| job.stage != Stage::Queued) {
            self.withdraw(id);
            self.set_stage(id, Stage::Queued);
            self.queue.push_back(id);
        }
    }

    pub(super) fn requeue_all(&mut self, is_chosen: &dyn Fn(&Job) -> bool) {
        self.chosen(is_chosen).into_iter().for_each(|id| self.requeue(id));
    }

    pub(super) fn restart_polls(&mut self) {
        self.requeue_all(&Job::is_poll);
    }

    /// Takes a job off the wire, and tells the server that it is no longer wanted there.
    pub(super) fn withdraw(&mut self, id: u32) {
        let has_socket = self.link.transport() == Some(Transport::WebSocket);
        let output = match self.settle(id) {
            Stage::Streaming { stream: id } if has_socket => Output::send(&ClientMessage::Unsubscribe(Id { id })),
            Stage::Calling { id, .. } if has_socket => Output::send(&ClientMessage::Cancel(Id { id })),
            Stage::Fetching { id, .. } => Output::AbortFetch { id },
            _ => return,
        };
        self.out.push_back(output);
    }

    /// Takes a job off the wire after the server has finished with it. Returns the stage that it was in.
    pub(super) fn settle(&mut self, id: u32) -> Stage {
        let stage = self.jobs.get_mut(&id).map_or(Stage::Idle, |job| core::mem::replace(&mut job.stage, Stage::Idle));
        match stage {
            Stage::Streaming { stream } => _ = self.streams.remove(&stream),
            Stage::Calling { id, weight } | Stage::Fetching { id, weight, .. } => {
                self.requests.remove(&id);
                self.load -= weight;
            }
            _ => {}
        }
        stage
    }

    pub(super) fn set_stage(&mut self, id: u32, stage: Stage) {
        if let Some(job) = self.jobs.get_mut(&id) {
            job.stage = stage;
        }
        self.watch_deadline(id);
    }

    /// Gives credit for what a subscription's consumer has taken, and asks for more if it was waiting for that.
    pub(super) fn release(&mut self, now_ms: u64, id: u32) {
        let Some(Job { work: Work::Follow(subscription), stage, .. }) = self.jobs.get_mut(&id) else { return };
        let stream = if let Stage::Streaming { stream } = *stage { Some(stream) } else { None };
        subscription.release(now_ms, stream, &self.link, &mut self.out);
        if *stage == Stage::Idle && subscription.wants_more() {
            self.requeue(id);
        }
        self.watch_deadline(id);
    }

    /// Retries a job that has left the wire with `error`, or ends it.
    pub(super) fn handle_job_error(&mut self, now_ms: u64, id: u32, error: Error) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        if let (Work::Follow(subscription), Some(run_id)) = (&mut job.work, error.changed_run().cloned()) {
            if let Err(error) = subscription.handle_refusal(id, RunRefusal { run_id, error }, &mut self.out) {
                self.fail(id, error);
            }
        } else if error.code.is_passing() {
            let delay_ms = job.backoff.next_delay_ms(RETRY_CAP_MS, &mut self.link.jitter);
            self.set_stage(
                id,
                Stage::Resting { until_ms: now_ms + u64::from(error.retry_after_ms.unwrap_or(0)) + delay_ms },
            );
        } else if error.code == Code::Unauthorized
            && job.standing.retries_refusal(&mut self.link.credential, job.branch.as_mut())
        {
            self.requeue(id);
        } else {
            self.fail(id, error);
        }
    }

    pub(super) fn fail(&mut self, id: u32, error: Error) {
        self.withdraw(id);
        match self.jobs.get(&id).map(|job| &job.work) {
            None => return,
            Some(Work::Follow(_)) => self.set_stage(id, Stage::Ended),
            Some(_) => {
                // The caller has now been told that the run changed, so its next write is meant for the new one.
                error.changed_run().map(|run_id| self.generations.remove(run_id));
                self.jobs.remove(&id);
            }
        }
        self.out.push_back(Output::Failed { job: id, error });
    }

    pub(super) fn fail_all(&mut self, error: &Error) {
        self.chosen(&|job| job.stage != Stage::Ended).into_iter().for_each(|id| self.fail(id, error.clone()));
        self.queue.clear();
    }

    pub(super) fn lose(&mut self, now_ms: u64, transport: Transport, error: Error) {
        match self.link.handle_lost(now_ms, transport, error, &mut self.out) {
            Fate::Fail(error) => self.fail_all(&error),
            Fate::Retry if transport == Transport::WebSocket => {
                self.requeue_all(&|job| matches!(job.stage, Stage::Streaming { .. } | Stage::Calling { .. }));
            }
            Fate::Retry => {}
        }
    }

    /// Acts on every deadline that has passed.
    pub(super) fn expire(&mut self, now_ms: u64) {
        let timed_out = || Error::new(Code::TransportFailed, "the server did not answer in time");
        if let Some(transport) = self.link.overdue(now_ms) {
            self.lose(now_ms, transport, timed_out());
        }
        if self.job_deadline_ms.take_if(|at_ms| *at_ms <= now_ms).is_some() {
            for id in self.chosen(&|job| job.deadline_ms().is_some()) {
                let Some(job) = self.jobs.get_mut(&id) else { continue };
                if job.branch.as_mut().is_some_and(|branch| branch.poll_ask(now_ms)) {
                    self.out.push_back(Output::AskCapability { job: Some(id) });
                }
                match job.stage {
                    Stage::Resting { until_ms } if until_ms <= now_ms => self.requeue(id),
                    Stage::Fetching { deadline_ms, .. } if deadline_ms <= now_ms => {
                        self.requeue(id);
                        self.link.handle_silence(now_ms);
                        self.lose(now_ms, Transport::Polling, timed_out());
                    }
                    Stage::Idle if matches!(job.work, Work::Produce(_)) => self.requeue(id),
                    _ => self.release(now_ms, id),
                }
                self.watch_deadline(id);
            }
        }
        self.link.poll(now_ms, &mut self.out);
    }

    pub(super) fn start_queued(&mut self, now_ms: u64) {
        while let (Some(transport), Some(&id)) = (self.link.transport(), self.queue.front()) {
            match self.start(now_ms, id, transport) {
                Ok(Some(Stage::Queued)) => return,
                Ok(Some(stage)) => self.set_stage(id, stage),
                Ok(None) => {}
                Err(error) => self.fail(id, error),
            }
            self.queue.pop_front();
        }
    }

    /// Sends a queued job, and returns its next stage: still `Queued` if the connection has no room for it.
    fn start(&mut self, now_ms: u64, job_id: u32, transport: Transport) -> Result<Option<Stage>> {
        let Some(job) = self.jobs.get_mut(&job_id).filter(|job| job.stage == Stage::Queued) else { return Ok(None) };
        if !job.standing.try_present(&self.link.credential, job.branch.as_ref()) {
            return Ok(Some(Stage::AwaitingCapability));
        }
        let branch_capability = job.branch.as_ref().map(|branch| String::from(branch.text()));
        let (id, has_socket, limits) = (self.link.next_id(), transport == Transport::WebSocket, &self.link.limits);
        let made;
        let mut is_poll = false;
        let call: &Call = match &mut job.work {
            Work::Follow(subscription) if !subscription.wants_more() => return Ok(Some(Stage::Idle)),
            Work::Follow(subscription) => {
                made = match subscription.opening_call(&self.link) {
                    Some(call) => call,
                    None if has_socket => {
                        self.last_stream += 1;
                        self.streams.insert(self.last_stream, job_id);
                        self.out.push_back(Output::send(&subscription.subscribe(
                            self.last_stream,
                            &self.link,
                            branch_capability,
                        )));
                        return Ok(Some(Stage::Streaming { stream: self.last_stream }));
                    }
                    None => {
                        is_poll = true;
                        let may_hold = self.subscriptions <= self.held_polls;
                        subscription
                            .poll(if may_hold { limits.wait_ms.min(limits.silence_ms / 2) } else { 0 }, &self.link)
                    }
                };
                &made
            }
            Work::Produce(producer) => {
                producer.generation = producer.generation.or(self.generations.get(&producer.run_id).copied());
                let Some(call) = producer.poll_call(now_ms, limits) else { return Ok(Some(Stage::Idle)) };
                made = call;
                &made
            }
            Work::Call(call) => {
                let known = call.written_run().and_then(|run_id| self.generations.get(&run_id));
                if let (Some(&Generation(generation)), None) = (known, call.params.get("generation")) {
                    call.params.set("generation", Param::Number(generation.into()));
                }
                call
            }
        };
        call.check(limits)?;
        // A snapshot would hold up every subscription on the socket while it passed.
        let (bulk, is_socket) = (call.route.bulk, has_socket && call.route.bulk != Bulk::State);
        let weight = if is_socket { bulk.weight() } else { FETCH_WEIGHT * usize::from(!is_poll) };
        if self.load + weight > limits.calls {
            return Ok(Some(Stage::Queued));
        }
        self.load += weight;
        self.requests.insert(id, job_id);
        job.attempts += 1;
        if is_socket {
            self.out.push_back(Output::Send(call.message(id, branch_capability)));
            return Ok(Some(Stage::Calling { id, weight }));
        }
        let fetch = self.link.fetch(id, call.route.method, call.path_and_query());
        self.out.push_back(Output::Fetch(Fetch { branch_capability, body: call.body.clone(), ..fetch }));
        let silence_ms = u64::from(limits.silence_ms);
        let answer_ms = match bulk {
            // A poll is held for less than the silence that it is allowed; the caller's own read may be held for longer.
            Bulk::Page if !is_poll => silence_ms + u64::from(limits.wait_ms),
            // Its size is not known, so each attempt gets longer.
            Bulk::State => silence_ms << job.attempts.min(8),
            _ => silence_ms,
        };
        let deadline_ms = now_ms + answer_ms + (call.body_bytes() / SLOWEST_BYTES_PER_MS) as u64;
        Ok(Some(Stage::Fetching { id, weight, deadline_ms }))
    }

    pub(super) fn watch_deadline(&mut self, id: u32) {
        let deadline_ms = self.jobs.get(&id).and_then(Job::deadline_ms);
        self.job_deadline_ms = self.job_deadline_ms.into_iter().chain(deadline_ms).min();
    }

    fn chosen(&self, is_chosen: &dyn Fn(&Job) -> bool) -> Vec<u32> {
        self.jobs.iter().filter(|(_, job)| is_chosen(job)).map(|&(id, _)| id).collect()
    }
}
