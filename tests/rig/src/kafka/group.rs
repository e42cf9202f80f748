//! What librdkafka's admin client cannot do to a consumer group.

use kafka_protocol::messages::{GroupId, LeaveGroupRequest};

use super::Kafka;
use super::wire::call;
use crate::wait::patience;

/// The last version that names one member and no more.
const LEAVE_VERSION: i16 = 2;

impl Kafka {
    /// Removes every member of a group, as the end of its session would. None is told.
    pub fn evict_members(&self, group: &str) {
        let list = self
            .admin()
            .inner()
            .fetch_group_list(Some(group), patience());
        let list = list.expect("a list of groups");
        for member in list.groups().iter().flat_map(|group| group.members()) {
            let request = LeaveGroupRequest::default()
                .with_group_id(GroupId(group.to_owned().into()))
                .with_member_id(member.id().to_owned().into());
            // Only the group's coordinator accepts it.
            let has_left = self.nodes.iter().any(|node| {
                call(*node, LEAVE_VERSION, &request).is_ok_and(|reply| reply.error_code == 0)
            });
            assert!(has_left, "no broker evicted {}", member.id());
        }
    }
}
