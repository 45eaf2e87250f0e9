//! Changing the cluster secret, with a node switched off and the power cut at any moment.

use pipit::wire::kafka::ManageRequest;
use pipit::wire::manage::Question;
use pipit::wire::secret::LinkKey;

use crate::site::Site;
use crate::world::{ms, seconds};

const OLD: LinkKey = LinkKey([0; 32]);
const NEW: LinkKey = LinkKey([1; 32]);

fn ask_for_change(site: &mut Site, node: usize) {
    let question =
        &serde_json::to_vec(&Question::ChangeSecret { key: NEW, only_asking: false }).unwrap();
    site.tell(node, 0, &ManageRequest { question });
}

fn keys(site: &Site, node: usize) -> Vec<LinkKey> {
    site.world.broker(node).unwrap().cluster().link_keys().to_vec()
}

fn are_registered(site: &Site, nodes: &[usize]) -> bool {
    nodes.iter().all(|&node| site.world.broker(node).unwrap().cluster().is_registered())
}

#[test]
fn a_power_cut_at_any_moment_of_a_change_leaves_the_nodes_a_key_in_common() {
    let mut seen = std::collections::BTreeSet::new();
    for seed in 0..60 {
        let mut site = Site::loaded(seed, 3 + seed as usize % 2);
        let mut up = site.world.running();
        let off = up.remove(seed as usize % 3);
        site.world.cut_power(off);
        site.run_for(seconds(5));
        ask_for_change(&mut site, up[0]);
        site.world.run_for(ms(seed * seed / 8));
        up.iter().for_each(|&node| site.world.cut_power(node));

        // One is late, so the others must not finish without it, nor take the absent one in.
        site.world.start(up[0]);
        let after_cut = keys(&site, up[0]);
        seen.insert((after_cut.len(), after_cut[0] == NEW));
        up[2..].iter().for_each(|&node| site.world.start(node));
        site.run_for(seconds(8));
        site.world.start(up[1]);
        site.wait_for("them to meet", |site| are_registered(site, &up));
        ask_for_change(&mut site, up[1]);
        site.wait_for("the change to end", |site| up.iter().all(|&node| keys(site, node) == [NEW]));

        site.world.start(off);
        site.run_for(seconds(8));
        assert!(!are_registered(&site, &[off]) && keys(&site, off) == [OLD], "seed {seed}");
        site.world.cut_power(off);
        site.world.nodes[off].settings.cluster.key = Some(NEW);
        site.finish();
        // Its file may go back to the old secret now, as the others' have been all along.
        site.world.cut_power(off);
        site.world.nodes[off].settings.cluster.key = Some(OLD);
        site.world.start(off);
        assert_eq!(keys(&site, off), [NEW], "seed {seed}");
    }
    assert_eq!(seen.len(), 3, "cuts fell before, within and after the change: {seen:?}");
}

#[test]
fn a_node_that_was_down_does_not_get_the_new_key_by_coming_back_during_the_change() {
    let mut site = Site::loaded(1, 5);
    site.world.cut_power(4);
    site.run_for(seconds(5));
    let controller = site.controller().unwrap();
    let slow = usize::from(controller == 0);
    site.isolate(&[slow]);
    ask_for_change(&mut site, controller);
    site.world.start(4);
    site.run_for(seconds(20));
    assert_eq!((keys(&site, controller), keys(&site, 4)), (vec![NEW, OLD], vec![OLD]));
    site.world.blocked.clear();
    site.wait_for("the change to end", |site| (0..4).all(|node| keys(site, node) == [NEW]));
    assert_eq!(keys(&site, 4), [OLD]);
}

#[test]
fn a_node_that_must_join_anew_keeps_the_new_key() {
    let mut site = Site::loaded(2, 3);
    ask_for_change(&mut site, 0);
    site.wait_for("the change to end", |site| (0..3).all(|node| keys(site, node) == [NEW]));
    site.run_for(seconds(10));
    let (image, store) =
        (site.world.nodes[2].card.image(), site.world.image(2).unwrap().retired.len());
    site.run_for(seconds(5));
    site.world.cut_power(2);
    site.world.nodes[2].card = image;
    site.finish();
    assert_eq!(
        (site.agreed_image().unwrap().retired.len(), keys(&site, 2)),
        (store + 1, vec![NEW])
    );
}
