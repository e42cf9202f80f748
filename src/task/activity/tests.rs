use std::future::pending;

use rowtide_core::wait::waiting_for;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::*;
use crate::task::permits::Permits;
use crate::task::retry::Retry;

const SECOND: Duration = Duration::from_secs(1);

fn waits_for(activity: &Activity) -> Option<Dependency> {
    Some(activity.stall(STALL_AFTER)?.waits_for)
}

/// Starts a task, and lets it reach its first wait.
async fn start<F>(tasks: &mut JoinSet<Result<()>>, work: impl FnOnce(Activity) -> F) -> Activity
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let activity = Activity::default();
    let (watcher, work) = (activity.clone(), work(activity.clone()));
    tasks.spawn(async move { watcher.track(work).await });
    tokio::task::yield_now().await;
    activity
}

/// Holds each of `permits`, and makes progress once a second for this many seconds before it hangs.
async fn hold(activity: Activity, permits: Vec<Permits>, seconds: u32) -> Result<()> {
    let mut held = Vec::new();
    for permits in permits {
        held.push(permits.acquire(&activity).await);
    }
    for _ in 0..seconds {
        sleep(SECOND).await;
        activity.note(Progress::Provisional);
    }
    waiting_for(Dependency::Kafka, pending()).await
}

#[tokio::test(start_paused = true)]
async fn only_a_task_with_work_can_stall() {
    let tasks = &mut JoinSet::new();
    let idle = start(tasks, async |own| own.idle(pending()).await).await;
    let busy = start(tasks, |own| hold(own, vec![], 100)).await;
    let stuck = start(tasks, |own| hold(own, vec![], 0)).await;

    sleep(14 * SECOND).await;
    assert_eq!(waits_for(&stuck), None);
    sleep(2 * SECOND).await;

    let expected = [None, None, Some(Dependency::Kafka)];
    assert_eq!([&idle, &busy, &stuck].map(waits_for), expected);
}

#[tokio::test(start_paused = true)]
async fn a_queue_is_stalled_only_once_its_holders_are() {
    let (tasks, outer, inner) = (&mut JoinSet::new(), Permits::new(1), Permits::new(1));
    let first = start(tasks, |own| hold(own, vec![inner.clone()], 100)).await;
    let second = start(tasks, |own| hold(own, vec![outer.clone(), inner], 0)).await;
    let third = start(tasks, |own| hold(own, vec![outer], 0)).await;

    sleep(110 * SECOND).await;
    assert_eq!([&first, &second, &third].map(waits_for), [None; 3]);
    sleep(10 * SECOND).await;

    let expected = [Dependency::Kafka, Dependency::Permit, Dependency::Permit].map(Some);
    assert_eq!([&first, &second, &third].map(waits_for), expected);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_waits_for_its_own_permit_is_stalled() {
    let (tasks, permits) = (&mut JoinSet::new(), Permits::new(1));
    let twice = vec![permits.clone(), permits];
    let activity = start(tasks, |activity| hold(activity, twice, 0)).await;

    sleep(2 * STALL_AFTER).await;

    assert_eq!(waits_for(&activity), Some(Dependency::Permit));
}

#[tokio::test(start_paused = true)]
async fn a_queue_whose_holders_take_turns_to_time_out_is_stalled() {
    let (tasks, permits) = (&mut JoinSet::new(), Permits::new(1));
    let mut last = Activity::default();
    for permits in vec![permits; 10] {
        let time_out = async move |own: Activity| {
            let _permit = permits.acquire(&own).await;
            sleep(10 * SECOND).await;
            Err(Error::transient("timed out"))
        };
        last = start(tasks, time_out).await;
    }

    sleep(16 * SECOND).await;

    assert_eq!(waits_for(&last), Some(Dependency::Permit));
}

#[tokio::test(start_paused = true)]
async fn only_lasting_progress_resets_a_back_off() {
    let activity = Activity::default();
    let mut retry = Retry::new(None).with_activity(activity.clone());
    let mut pause_after = async |progress| {
        activity.note(progress);
        let began = Instant::now();
        retry.pause(Error::transient("cut")).await.unwrap();
        began.elapsed().as_millis()
    };

    let first = pause_after(Progress::Provisional).await;
    let mut latest = first;
    for _ in 0..8 {
        latest = pause_after(Progress::Provisional).await;
    }

    assert_eq!(latest, 5000);
    assert_eq!(activity.stall(STALL_AFTER).unwrap().error.unwrap(), "cut");
    assert_eq!(pause_after(Progress::Lasting).await, first);
    assert_eq!(activity.stall(STALL_AFTER), None);
}

#[tokio::test(start_paused = true)]
async fn a_long_try_that_keeps_going_ends_the_alarm() {
    let activity = start(&mut JoinSet::new(), async |_| Ok(())).await;
    activity.fail(&Error::permanent("stopped"));

    activity.note(Progress::Provisional);
    assert!(waits_for(&activity).is_some());
    sleep(STALL_AFTER).await;
    activity.note(Progress::Provisional);

    assert_eq!(waits_for(&activity), None);
}
