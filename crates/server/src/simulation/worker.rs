//! An application that produces: one piece of work after another, some under a lease, some abandoned half-way.

use std::{collections::VecDeque, rc::Rc};

use wakeline_protocol::{
    Code, RunId,
    client::{Leasing, Producing},
    requests::{CloseBody, Outcome},
};

use super::{
    link::{Link, Output},
    world::{World, Written},
};

pub async fn work(world: Rc<World>) {
    let mut link = Link::new(&world);
    while world.is_stormy.get() {
        let lease = world
            .one_in(4)
            .then(|| Leasing { ttl_ms: Some(world.draw(100..=900) as u32), takeover: Some(world.one_in(2)) });
        let run_id = world.any_run();
        let job = link.client.producer(run_id.clone(), Producing { buffer_bytes: None, lease }).unwrap();
        produce(&world, &mut link, job, &run_id).await;
        link.client.cancel(job);
        world.pause(100).await;
    }
    std::future::pending().await
}

async fn produce(world: &World, link: &mut Link, job: u32, run_id: &RunId) {
    let (mut unconfirmed, mut left, mut is_ending) = (VecDeque::new(), world.draw(1..=30), false);
    while left > 0 || is_ending || !unconfirmed.is_empty() {
        let output = tokio::select! {
            biased;
            output = link.next() => output,
            () = world.pause(40), if left > 0 => {
                for _ in 0..world.draw(1..=4) {
                    let mut written = world.written.borrow_mut();
                    let number = written.len() as u64;
                    written.insert(number, Written { run_id: run_id.clone(), is_acknowledged: false, is_excused: false });
                    link.client.write(job, "work", format!(r#"{{"eventType":"work","payload":{number}}}"#)).unwrap();
                    unconfirmed.push_back(number);
                }
                left -= 1;
                if left == 0 && !world.strikes(6) {
                    let closing = world.one_in(8).then_some(CloseBody { status: Outcome::Succeeded, if_drained: None });
                    is_ending = link.client.finish(job, closing).unwrap();
                }
                continue;
            }
        };
        match output {
            Output::Acknowledged { job: own, entries } if own == job => {
                for number in unconfirmed.drain(..entries) {
                    world.written.borrow_mut().get_mut(&number).unwrap().is_acknowledged = true;
                    world.count("acknowledged");
                }
            }
            Output::Answered { job: own, .. } if own == job => return assert!(unconfirmed.is_empty()),
            Output::Failed { job: own, error } if own == job => {
                return match error.code {
                    Code::FenceLost => world.count("fence lost"),
                    Code::Closed => {}
                    Code::LineageChanged => assert!(world.was_reshaped.get(), "{error}"),
                    Code::NotFound => assert!(world.was_restored.get(), "{error}"),
                    _ => panic!("{error}"),
                };
            }
            _ => {}
        }
    }
}
