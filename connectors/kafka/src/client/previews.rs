//! Describes the topics that tables are about to inspect, a few hundred in each request.
//!
//! Invariant: a preview is recent and is used once. It can only save a table its own requests: a topic
//! that has none, or one that is not as its checkpoint says, is inspected in the ordinary way.

use std::collections::{BTreeSet, HashMap};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rdkafka::Offset;

use super::blocking::lock;
use super::factory::Consumer;
use super::live_broker::LiveBroker;
use super::long_lived::Admin;
use super::{admin, lookup};

const TOPICS_PER_REQUEST: usize = 200;
/// The topic poller takes as long to notice a topic that was deleted.
const AGE_MAX: Duration = Duration::from_secs(10);

pub struct Preview {
    pub id: Option<String>,
    pub partitions: i32,
    pub settings: Option<HashMap<String, String>>,
    /// The sum of the partitions' end offsets, or 0 if a leader did not answer.
    pub offsets: u64,
    read_at: Instant,
}

#[derive(Default)]
pub struct Previews {
    expected: Mutex<BTreeSet<String>>,
    /// It is locked during the requests, so that the next topic waits for their answer.
    read: Mutex<HashMap<String, Preview>>,
}

impl Previews {
    /// A lone topic would save no request.
    pub fn expect(&self, topics: Vec<String>) {
        if topics.len() > 1 {
            *lock(&self.expected) = topics.into_iter().collect();
        }
    }

    pub fn is_expected(&self, topic: &str) -> bool {
        lock(&self.expected).contains(topic)
    }

    /// This blocks. `consumer` must read past open transactions.
    pub fn take(
        &self,
        admin: &Admin,
        live_broker: &LiveBroker,
        consumer: &Consumer,
        topic: &str,
    ) -> Option<Preview> {
        let mut read = lock(&self.read);
        read.retain(|_, preview| preview.read_at.elapsed() < AGE_MAX);
        if !read.contains_key(topic) && self.is_expected(topic) {
            let group = {
                let expected = lock(&self.expected);
                let rest = expected.range(topic.to_owned()..);
                let unread = rest.filter(|topic| !read.contains_key(*topic));
                Vec::from_iter(unread.take(TOPICS_PER_REQUEST).cloned())
            };
            read.extend(describe(admin, live_broker, consumer, &group).unwrap_or_default());
            // Asking again would only fail again, for each of them.
            let failed = group.iter().filter(|topic| !read.contains_key(*topic));
            failed.for_each(|topic| _ = lock(&self.expected).remove(topic));
        }
        lock(&self.expected).remove(topic);
        read.remove(topic)
    }
}

fn describe(
    admin: &Admin,
    live_broker: &LiveBroker,
    consumer: &Consumer,
    topics: &[String],
) -> Option<Vec<(String, Preview)>> {
    let (read_at, wait) = (Instant::now(), lookup::SHORT_ATTEMPT);
    let broker = live_broker.find(admin, topics.first()?, wait).ok()?;
    let described = admin::describe_topics(&**admin, broker, topics, wait).ok()?;
    let found = described
        .into_iter()
        .filter_map(|(name, topic)| Some((name, topic.ok()?)));
    let found = Vec::from_iter(found.filter(|(_, topic)| topic.partitions > 0));

    let names = Vec::from_iter(found.iter().map(|(name, _)| name.clone()));
    let mut settings = admin::topics_settings(&**admin, broker, &names, wait).unwrap_or_default();
    // This gives the consumer all the leaders at once.
    let _ = admin::describe_topics(consumer, broker, &names, wait);
    let counts = Vec::from_iter(found.iter().map(|(name, t)| (name.clone(), t.partitions)));
    let ends = lookup::offsets_once(consumer, &counts, Offset::End, wait);
    let mut ends = ends.unwrap_or_default().into_iter();

    let preview = |(name, topic): (String, admin::DescribedTopic)| {
        let own_ends = ends.by_ref().take(topic.partitions.unsigned_abs() as usize);
        let preview = Preview {
            offsets: own_ends.map(i64::unsigned_abs).sum(),
            settings: settings.remove(&name).and_then(Result::ok),
            id: topic.id,
            partitions: topic.partitions,
            read_at,
        };
        (name, preview)
    };
    Some(found.into_iter().map(preview).collect())
}
