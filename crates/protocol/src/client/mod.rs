//! The whole client, without I/O: `handle_*` tells it what happened, and `poll_*` says what to do next.
//!
//! Each call, subscription and producer is a *job*. A job outlives connections: when one is lost, or the server fails
//! for now, the job goes back in the queue and starts again from what it holds, a cursor or an identity. Only a refusal
//! ends it.
//!
//! After any other method, a driver takes [`Client::poll_output`] until there is nothing left, and then sets its timer
//! to [`Client::poll_deadline`].

mod backoff;
mod call;
mod credential;
mod document;
mod follower;
mod incoming;
mod jobs;
mod link;
mod map;
mod opening;
mod producer;
mod recovery;
mod subscription;

use alloc::{collections::VecDeque, format, string::String};

pub use self::{
    call::{Call, Param, Params, URL_COMPONENT},
    credential::Source,
    document::{Document, Mark},
    follower::Progress,
    incoming::Response,
    link::{State, Status, Transport},
    producer::{Leasing, Producing},
    recovery::Recovery,
    subscription::Following,
};
use self::{
    follower::Cursors,
    jobs::{Job, Stage, Work},
    link::Link,
    map::Map,
    producer::Producer,
    subscription::Subscription,
};
use crate::{
    Code, Error, Generation, Result, RunId, RunRefusal, json,
    requests::{Bulk, CloseBody},
    socket::ClientMessage,
};

pub struct Client<D> {
    link: Link,
    out: Outputs<D>,
    jobs: Map<u32, Job>,
    last_job: u32,
    /// Jobs to start, in order.
    queue: VecDeque<u32>,
    /// The job behind each call or fetch in flight, and behind each stream of the socket.
    requests: Map<u32, u32>,
    streams: Map<u32, u32>,
    last_stream: u32,
    /// The weight of the calls in flight.
    load: usize,
    subscriptions: usize,
    held_polls: usize,
    /// No job has a deadline before this.
    job_deadline_ms: Option<u64>,
    source_id: String,
    fence: String,
    /// The generations that writes have reported.
    generations: Map<RunId, Generation>,
    /// The furthest that closed subscriptions had delivered, and applied.
    furthest: (Cursors, Cursors),
    /// Where the last subscription of each name stands, once it is closed.
    resume_points: Map<String, Cursors>,
    is_closed: bool,
}

pub struct Options {
    pub capability: Source,
    pub has_socket: bool,
    /// How many polls may be held open at once. Browsers allow six connections to a host.
    pub held_polls: usize,
    /// Random. Names this client's appends and its leases, and seeds its jitter.
    pub entropy: [u64; 4],
}

/// Something for the driver to do, or to tell the application.
pub enum Output<D> {
    /// Answer with [`Client::handle_capability`]. With a `job`, it is that job's branch capability that is wanted.
    AskCapability {
        job: Option<u32>,
    },
    /// There is at most one socket at a time.
    OpenSocket {
        id: u32,
    },
    Send(String),
    CloseSocket,
    Fetch(Fetch),
    AbortFetch {
        id: u32,
    },

    Status(Status),
    /// A call's answer, or that of a producer's ending. The job is gone.
    Answered {
        job: u32,
        result: D,
    },
    /// Deliver the message's `entries`, but for the first `skip`. Report with [`Client::advance`].
    Entries {
        job: u32,
        message: D,
        skip: usize,
    },
    /// The entries so far reach the tail. It comes once.
    CaughtUp {
        job: u32,
    },
    /// A run's cursor no longer stands. After the entries before this, answer with [`Client::recover`], or cancel.
    Interrupted {
        job: u32,
        refusal: RunRefusal,
    },
    /// A run under the subscription's prefix was deleted. Report it to [`Client::advance`] as one entry.
    Forgotten {
        job: u32,
        run_id: RunId,
    },
    /// The entries so far end with the run's closing entry. The subscription keeps its progress until it is cancelled.
    Finished {
        job: u32,
    },
    /// So many more of a producer's entries are durable, and its lease is held if it has one.
    Acknowledged {
        job: u32,
        entries: usize,
    },
    /// The job was refused. A subscription keeps its progress until it is closed; other jobs are gone.
    Failed {
        job: u32,
        error: Error,
    },
}

type Outputs<D> = VecDeque<Output<D>>;

impl<D> Output<D> {
    fn send(message: &ClientMessage) -> Self {
        Self::Send(json::text(message))
    }
}

/// An HTTP request. Answer with [`Client::handle_response`].
pub struct Fetch {
    pub id: u32,
    pub method: &'static str,
    pub path: String,
    pub capability: String,
    pub branch_capability: Option<String>,
    pub body: Option<String>,
}

impl<D: Document> Client<D> {
    pub fn new(options: Options) -> Self {
        let [high, low, fence_high, fence_low] = options.entropy;
        Self {
            link: Link::new(options.capability, options.has_socket, high ^ low),
            out: VecDeque::new(),
            jobs: Map::default(),
            last_job: 0,
            queue: VecDeque::new(),
            requests: Map::default(),
            streams: Map::default(),
            last_stream: 0,
            load: 0,
            subscriptions: 0,
            held_polls: options.held_polls,
            job_deadline_ms: None,
            source_id: format!("{high:x}{low:016x}"),
            fence: format!("{fence_high:x}{fence_low:016x}"),
            generations: Map::default(),
            furthest: Default::default(),
            resume_points: Map::default(),
            is_closed: false,
        }
    }

    pub fn poll_output(&mut self, now_ms: u64) -> Option<Output<D>> {
        if self.out.is_empty() && !self.is_closed {
            self.expire(now_ms);
            self.start_queued(now_ms);
        }
        self.out.pop_front()
    }

    /// When to call [`Self::poll_output`] again, if nothing else happens first.
    pub fn poll_deadline(&self) -> Option<u64> {
        self.link.deadline_ms().into_iter().chain(self.job_deadline_ms).min().filter(|_| !self.is_closed)
    }

    /// Sends a request. An append that has no identity is given one, so that it can be sent again.
    pub fn call(&mut self, mut call: Call, branch: Option<Source>) -> Result<u32> {
        if call.route.bulk == Bulk::Append
            && ["sourceId", "sourceSeq"].iter().all(|name| call.params.get(name).is_none())
        {
            call.params = call.params.text("sourceId", &self.source_id).number("sourceSeq", self.last_job.into());
        }
        // State is folded from what was followed, and must not be stored in a later generation than that.
        let is_state = call.route.bulk == Bulk::State && call.params.get("generation").is_none();
        if let Some(run_id) = call.written_run().filter(|run_id| is_state && self.generations.get(run_id).is_none()) {
            let followed = self.open_subscriptions().map(|open| open.follower.delivered()).chain([&self.furthest.0]);
            if let Some(Generation(generation)) = followed.filter_map(|cursors| cursors.get(&run_id)?.generation).max()
            {
                call.params = call.params.number("generation", generation.into());
            }
        }
        self.add(Work::Call(call), branch)
    }

    /// Follows a scope. With `applies`, the consumer also reports what it has applied.
    pub fn subscribe(&mut self, mut following: Following, applies: bool, branch: Option<Source>) -> Result<u32> {
        if let (Some(name), None) = (&following.name, &following.cursors) {
            let open = self.open_subscriptions().find(|open| open.name.as_ref() == Some(name));
            let last = open.map(Subscription::resume_point).or(self.resume_points.get(name));
            let mut cursors = last.map(Cursors::to_vec).unwrap_or_default();
            cursors.retain(|cursor| following.scope.contains(&cursor.run_id));
            following.cursors = Some(cursors);
        }
        let subscription = Subscription::new(following, applies)?;
        if let Some(name) = &subscription.name {
            self.jobs
                .values_mut()
                .filter_map(Job::subscription)
                .for_each(|open| _ = open.name.take_if(|own| own == name));
        }
        let job = self.add(Work::Follow(subscription.into()), branch)?;
        self.subscriptions += 1;
        Ok(job)
    }

    /// The consumer was handed, and has applied, so many more of a subscription's entries.
    pub fn advance(&mut self, now_ms: u64, job: u32, delivered: usize, applied: usize) {
        if let Some(subscription) = self.jobs.get_mut(&job).and_then(Job::subscription) {
            subscription.follower.advance(delivered, applied);
            self.release(now_ms, job);
        }
    }

    pub fn progress(&self, job: u32) -> Option<Progress> {
        match &self.jobs.get(&job)?.work {
            Work::Follow(subscription) => Some(subscription.follower.progress()),
            _ => None,
        }
    }

    /// The furthest position of each kind that any subscription has reached in each run.
    pub fn furthest_progress(&self) -> Progress {
        let mut furthest = self.furthest.clone();
        self.open_subscriptions().for_each(|subscription| extend_furthest(&mut furthest, subscription));
        Progress { delivered: furthest.0.to_vec(), applied: furthest.1.to_vec() }
    }

    /// Answers the oldest [`Output::Interrupted`]. After an error the subscription has moved nothing, and must be cancelled.
    pub fn recover(&mut self, job: u32, recovery: Recovery) -> Result<()> {
        let Some(Job { work: Work::Follow(subscription), stage, .. }) = self.jobs.get_mut(&job) else { return Ok(()) };
        if let Some(cursor) = subscription.recover(recovery)? {
            // What closed subscriptions reached may be in a history that is gone.
            [&mut self.furthest.0, &mut self.furthest.1].into_iter().for_each(|cursors| cursors.remove(&cursor.run_id));
        }
        if !subscription.is_recovering() && *stage != Stage::Ended {
            self.requeue(job);
        }
        Ok(())
    }

    pub fn producer(&mut self, run_id: RunId, options: Producing) -> Result<u32> {
        let [source_id, fence] = [&self.source_id, &self.fence].map(|stem| format!("{stem}-{}", self.last_job));
        self.add(Work::Produce(Producer::new(run_id, source_id, fence, options)?.into()), None)
    }

    /// The fence of a producer that holds a lease, for other writes to the run to present.
    pub fn fence(&self, job: u32) -> Option<&str> {
        if let Work::Produce(producer) = &self.jobs.get(&job)?.work { producer.fence() } else { None }
    }

    /// After a producer's entries, closes its run, or with no `closing` gives up its lease. Says whether that takes a call,
    /// which [`Output::Answered`] then confirms.
    pub fn finish(&mut self, job: u32, closing: Option<CloseBody>) -> Result<bool> {
        self.feed(job, |producer, _| Ok(producer.finish(closing)))
    }

    /// Whether a producer's buffer is below its capacity. A caller that waits for this keeps memory bounded.
    pub fn has_room(&self, job: u32) -> bool {
        matches!(self.jobs.get(&job), Some(Job { work: Work::Produce(producer), .. }) if producer.has_room())
    }

    /// Buffers the JSON text of an entry whose type is `event_type`.
    pub fn write(&mut self, job: u32, event_type: &str, text: String) -> Result<()> {
        self.feed(job, |producer, limits| producer.write(event_type, text, limits))
    }

    /// Stops a job and forgets it, without any further output for it.
    pub fn cancel(&mut self, job: u32) {
        self.withdraw(job);
        if let Some(Job { work: Work::Follow(subscription), .. }) = self.jobs.remove(&job) {
            self.subscriptions -= 1;
            extend_furthest(&mut self.furthest, &subscription);
            if let Some(name) = &subscription.name {
                self.resume_points.insert(name.clone(), subscription.resume_point().clone());
            }
        }
    }

    /// The device came online, or the page became visible: find out at once whether the server can be reached.
    pub fn probe(&mut self, now_ms: u64) {
        self.link.probe(now_ms, &mut self.out);
        self.restart_polls();
    }

    /// Fails every job with `closed`, and lets go of the connection.
    pub fn close(&mut self) {
        self.link.close(&mut self.out);
        self.fail_all(&closed());
        self.is_closed = true;
    }

    fn feed<T>(&mut self, job: u32, give: impl FnOnce(&mut Producer, &crate::ClientLimits) -> Result<T>) -> Result<T> {
        let Some(Job { work: Work::Produce(producer), stage, .. }) = self.jobs.get_mut(&job) else {
            return Err(closed());
        };
        let outcome = give(producer, &self.link.limits)?;
        if *stage == Stage::Idle {
            self.requeue(job);
        }
        Ok(outcome)
    }

    fn open_subscriptions(&self) -> impl Iterator<Item = &Subscription> {
        self.jobs.values().filter_map(|job| match &job.work {
            Work::Follow(subscription) => Some(&**subscription),
            _ => None,
        })
    }
}

fn extend_furthest((delivered, applied): &mut (Cursors, Cursors), subscription: &Subscription) {
    delivered.extend_furthest(subscription.follower.delivered());
    if let Some(cursors) = subscription.follower.applied() {
        applied.extend_furthest(cursors);
    }
}

fn closed() -> Error {
    Error::new(Code::Closed, "the client or producer was closed")
}
