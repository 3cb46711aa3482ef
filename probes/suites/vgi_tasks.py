"""Facts about VGI-Bench's 27 tasks, from its repository and project page."""

VGI = "vgi-bench"
ORACLE = "+oracle"  # ends the name of any suite whose prompts hold their solutions

_SKILLS = {
    "Pl": "planning",
    "Sp": "spatial",
    "Te": "temporal",
    "At": "attribute_grounding",
    "Ph": "physics",
    "To": "topology",
    "Af": "affordance",
}
_TASKS = {
    "structured_puzzles": {
        "maze_square": "Pl",
        "maze_round": "Pl",
        "sliding_puzzle": "Pl",
        "jigsaw_puzzle": "At",
        "hanoi_tower": "Pl",
        "leave_parking_lot": "Pl",
        "polyform_tiling": "Sp Pl",
        "euler_path": "Te Pl",
    },
    "visual_organization": {
        "sorting": "At Pl",
        "pick_unique": "At Sp",
        "color_mix": "At Ph",
        "object_packing": "At Af",
        "classify_blocks": "At Pl",
    },
    "spatiotemporal_dynamics": {
        "rolling_dice": "Sp Te",
        "recover_2d_net": "Sp Pl",
        "expand_3d_to_2d": "Sp",
        "light_reflection": "Ph",
        "section_3d_figure": "Sp",
        "clock_running": "Te",
        "gears": "Sp Te",
    },
    "physical_manipulation": {
        "rope_untangle": "To Ph",
        "untie_knot": "To Ph",
        "unhook_ring": "Pl Ph",
        "tool_use_common": "Af Ph",
        "tool_use_uncommon": "Af Ph",
        "block_assembly": "Sp Pl",
        "remove_obstacle": "Af Ph",
    },
}

DOMAINS = {task: domain for domain, tasks in _TASKS.items() for task in tasks}
SKILLS = {task: [_SKILLS[tag] for tag in tags.split()] for tasks in _TASKS.values() for task, tags in tasks.items()}

NAMESAKES = {"maze": "maze_square"}  # a built-in task counts under the domain and skills of its counterpart

# The tasks whose ground truth, where there is any, goes to the judge's window calls.
_BOTH = {"pick_unique", "clock_running", "gears"}
WINDOWS_SEE = {
    "reference": _BOTH
    | {"maze_square", "maze_round", "polyform_tiling", "sorting", "sliding_puzzle", "hanoi_tower", "jigsaw_puzzle"}
    | {"section_3d_figure", "recover_2d_net", "expand_3d_to_2d"},
    "description": _BOTH | {"leave_parking_lot", "unhook_ring", "untie_knot", "rope_untangle"},
}
