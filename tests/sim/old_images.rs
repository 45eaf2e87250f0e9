//! A card that is put back to how it was, in a node that took itself for the only voter then.

use crate::card::Card;
use crate::clients::Producer;
use crate::site::{PLACE, Site};
use crate::world::seconds;

#[test]
fn an_image_from_when_the_founder_was_the_only_voter_does_not_overthrow_the_quorum() {
    for size in [1, 2] {
        let mut site = Site::loaded(1, size);
        let image = site.world.nodes[0].card.image();
        (size..3).for_each(|_| _ = site.add_gateway());
        site.wait_for("three replicas", |site| {
            site.trouble().is_none() && site.partition(0, PLACE).in_sync.len() == 3
        });
        site.create_topic("later", 1, -1, &[]);
        site.load("later", 1);
        site.run_for(seconds(3));
        site.world.cut_power(0);
        site.run_for(seconds(5));
        // Until it meets a peer, such a node cannot know that it should turn clients away.
        (site.world.nodes[0].card, site.world.nodes[0].is_hidden) = (image, true);
        site.world.start(0);
        site.wait_for("it to rejoin", |site| site.trouble().is_none());
        site.world.nodes[0].is_hidden = false;
        site.finish();
        assert_eq!(site.agreed_image().unwrap().mark.incarnation, 0);
    }
}

/// Stops the node cleanly, as one would to copy its card.
fn image_of(site: &mut Site, node: usize) -> Card {
    site.world.stop(node);
    site.wait_for("it to stop", |site| site.world.run_of(node).is_none());
    let image = site.world.nodes[node].card.image();
    site.world.start(node);
    image
}

fn add_later_records(site: &mut Site) {
    site.wait_for("two replicas", |site| {
        site.trouble().is_none() && site.partition(0, PLACE).in_sync.len() == 2
    });
    site.create_topic("later", 1, -1, &[]);
    site.load("later", 1);
    site.run_for(seconds(3));
}

#[test]
fn in_a_site_of_two_the_other_node_takes_over_from_an_old_image_of_the_voter() {
    for (seed, size) in (0..8).zip([1, 2].into_iter().cycle()) {
        let mut site = Site::loaded(seed, size);
        let image = image_of(&mut site, 0);
        (size..2).for_each(|_| _ = site.add_gateway());
        add_later_records(&mut site);
        site.world.cut_power(0);
        (site.world.nodes[0].card, site.world.nodes[0].is_hidden) = (image, true);
        site.world.start(0);
        site.wait_for("node 1 to take over", |site| site.controller() == Some(1));
        site.wait_for("the image to rejoin", |site| site.trouble().is_none());
        site.world.nodes[0].is_hidden = false;
        site.finish();
    }
}

#[test]
fn what_an_old_image_took_while_it_was_alone_is_set_aside_also_after_restarts() {
    for (seed, restarts) in (0..12).zip([0, 0, 3].into_iter().cycle()) {
        let mut site = Site::loaded(seed, 2);
        site.world.stop(1);
        site.run_for(seconds(1));
        let image = image_of(&mut site, 0);
        site.world.start(1);
        add_later_records(&mut site);
        site.is_loaded = false;
        site.wait_for("the clients", |site| site.unfinished().is_none());
        site.dismiss_clients();
        // A clean stop takes it out of the in-sync set, and it knows that.
        if seed % 2 == 0 {
            site.world.stop(1);
            site.run_for(seconds(1));
        }
        (0..2).for_each(|node| site.world.cut_power(node));

        let true_history = std::mem::take(&mut site.history);
        (site.world.nodes[0].card, site.is_loaded) = (image, true);
        site.add_client(Producer::new(100, PLACE, true));
        for _ in 0..=restarts {
            site.world.kill(0);
            site.world.start(0);
            site.wait_for_a_write();
            site.run_for(seconds(5));
        }
        site.dismiss_clients();
        site.world.start(1);
        site.wait_for("node 1 to take over", |site| site.controller() == Some(1));
        site.history = true_history;
        site.add_client(Producer::new(102, PLACE, true));
        site.add_client(Producer::new(104, ("later", 0), true));
        site.finish();
        let files = site.world.nodes[0].card.state().files();
        assert!(files.iter().any(|path| path.starts_with("set-aside")), "{files:?}");
    }
}
