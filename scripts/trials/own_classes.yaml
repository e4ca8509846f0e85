# Classes that the simulator does not have, over SemanticKITTI's raw ids.
classes:
- {name: drivable, raw_ids: [40, 44, 60]}
- {name: walkway, raw_ids: [48, 49]}
- {name: grass, raw_ids: [72]}
- {name: plant, raw_ids: [70, 71]}
- {name: structure, raw_ids: [50, 51]}
- {name: post, raw_ids: [80, 81]}
- {name: vehicle, raw_ids: [10, 13, 18, 20, 252, 258, 259], thing: true}
