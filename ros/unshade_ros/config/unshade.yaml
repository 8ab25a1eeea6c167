# Every parameter of the node, with its default. Copy this file, and pass the copy as params_file.
/**:  # Any node name and namespace.
  ros__parameters:
    model: swift           # A bundled model, or the absolute path of an exported one.
    backend: auto
    mode: scaled           # scaled or tiled.
    threads: 0             # 0 is one for each core, up to four.
    mask: ""               # For a model that takes a mask.
    region: ""             # Correct only this area: "X,Y,W,H" or the path of a mask.
    exclude: ""            # Leave this area unchanged.
    report: ""             # A JSON file to write at exit.

    # These may also change while the node runs.
    strength: 1.0          # From 0 to 2.
    target_fps: 47.0
    input_qos: auto        # auto, reliable or best_effort.
    image_transport: auto  # auto, raw or compressed.
    jpeg_quality: 95
    frame_timeout: 3.0     # The seconds with no frame after which the diagnostics warn.
